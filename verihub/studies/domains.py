"""A recipe's environments, grouped into the domains that a study trains on and scores."""

from collections.abc import Mapping, Sequence

from verihub.core.errors import InputError, unknown_name
from verihub.trainer.config.recipe import Recipe


class Domains:
    def __init__(self, recipe: Recipe, given: Mapping[str, Sequence[str]] | None) -> None:
        if recipe.stages:
            raise InputError("this study sets each run's mixture, so its recipe cannot have stages")
        self._weights = recipe.weights
        by_domain: dict[str, list[str]] = {}
        for env_id, choice in recipe.envs.items():
            by_domain.setdefault(str(choice.domain), []).append(env_id)
        self.envs = dict(given or by_domain)
        for name, envs in self.envs.items():
            for env_id in (each for each in envs or [""] if each not in recipe.envs):
                raise InputError(f"domains.{name}: {unknown_name('environment of the recipe', env_id, recipe.envs)}")
        self.trained = [name for name, envs in self.envs.items() if any(map(self._weights.get, envs))]
        """The domains that have a weight. The others are only scored."""
        self.columns = {
            name: [env for env in envs if self._weights[env] or name not in self.trained]
            for name, envs in self.envs.items()
        }
        """The environments of each column: first the domains, and then single environments."""
        alone = [envs[0] for name, envs in self.columns.items() if len(envs) == 1 and name in self.trained]
        self.columns |= {env: [env] for env in recipe.envs if env not in alone and env not in self.columns}
        if len(self.trained) < 2:
            raise InputError(
                f"this study needs two domains to train on, and has {self.trained}. Add environments to the recipe, "
                "or divide them with `domains`."
            )

    def shares(self, given: Mapping[str, float] | Sequence[str], known: Sequence[str]) -> dict[str, float]:
        weights = dict(given) if isinstance(given, Mapping) else dict.fromkeys(given, 1.0)
        for name in (each for each in weights if each not in known):
            raise InputError(unknown_name("domain", name, known))
        if not (total := sum(weights.values())):
            raise InputError("a mixture needs a domain with a weight above 0")
        return {name: weight / total for name, weight in weights.items() if weight}

    def mixed(self, given: Mapping[str, float] | Sequence[str]) -> dict[str, float]:
        """The recipe changes for a mixture of domains. Within a domain, environments keep the recipe's proportions."""
        weights = dict.fromkeys(self._weights, 0.0)
        for name, share in self.shares(given, self.trained).items():
            for env_id in self.envs[name]:
                weights[env_id] += share * self._weights[env_id] / sum(self._weights[e] for e in self.envs[name])
        return {f"envs.{env_id}": round(weight, 9) for env_id, weight in weights.items()}

    def of_column(self, column: str) -> set[str]:
        """The domains that a column belongs to."""
        return {column} if column in self.envs else {name for name, envs in self.envs.items() if column in envs}

    def scored(self, asked: Sequence[str]) -> dict[str, list[str]]:
        """The columns, with those of their environments that have held-out tasks."""
        return {name: kept for name, envs in self.columns.items() if (kept := [env for env in envs if env in asked])}

    def all_but(self, left_out: str) -> list[str]:
        return [name for name in self.trained if name != left_out]
