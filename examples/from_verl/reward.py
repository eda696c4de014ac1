"""A reward function in verl's form. Both trainers use this file as it is."""


def compute_score(data_source, solution_str, ground_truth, extra_info=None, format_score=0.0):
    _, mark, answer = solution_str.rpartition("####")
    is_right = bool(mark) and answer.strip() == ground_truth
    return {"score": 1.0 if is_right else format_score * bool(mark), "acc": is_right, "has_mark": bool(mark)}
