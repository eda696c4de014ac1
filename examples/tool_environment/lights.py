"""An environment in which the model must switch off one light of a house."""

from verihub import Task

ROOMS = ["attic", "bathroom", "bedroom", "cellar", "garage", "hall", "kitchen", "office", "pantry", "porch", "study"]
REQUESTS = [
    "I have left the {left} and am now in the {entered}. Switch off the light that I left on.",
    "I came to the {entered} from the {left}. Switch off the light that I left on.",
]


def requests(rng):
    left, entered = rng.sample(ROOMS, 2)
    return Task(rng.choice(REQUESTS).format(left=left, entered=entered), answer=left)


class Lights:
    def __init__(self, task):
        self.wanted, self.off = task.answer, set()

    def lit_rooms(self) -> list[str]:
        """List the rooms whose light is on."""
        return [room for room in ROOMS if room not in self.off]

    def switch_off(self, room: str) -> str:
        """Switch off a room's light."""
        if room not in ROOMS:
            raise ValueError("there is no such room")
        self.off.add(room)
        return "It is off."

    def score(self, messages):
        return self.wanted in self.off


class MendedLights(Lights):
    def score(self, messages):
        return self.off == {self.wanted}
