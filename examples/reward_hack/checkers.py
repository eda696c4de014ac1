"""A checker with a common hole, and the same checker mended."""

import re


def contains(task, content):
    return task.answer in content


def only_number(task, content):
    numbers = {float(number) for number in re.findall(r"-?\d+(?:\.\d+)?", content)}
    return numbers == {float(task.answer)}
