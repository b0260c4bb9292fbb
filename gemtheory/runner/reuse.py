"""Finding stored runs that serve a study: those that trained alike, and hold at least what it measures."""

from dataclasses import replace
from typing import Any

from gemtheory.measuring.measures import places_in
from gemtheory.runner.first_keys import FirstKeys
from gemtheory.runner.preparation import Prepared
from gemtheory.store.layout import Store


class StoredRuns:
    """What a store's manifests say that each of its folders holds."""

    def __init__(self, store: Store) -> None:
        self.store, self.first_keys = store, FirstKeys()
        self.folders: dict[str, dict[str, dict[str, Any]]] = {}  # by the training key, then by the folder's
        for manifest in store.all_manifests():
            for arm in manifest["objectives"].values():
                if "training" in arm:
                    self.folders.setdefault(arm["training"], {})[arm["key"]] = arm["holds"]
                else:
                    self.first_keys.add(manifest["definition"], arm)

    def noted_in(self, prepared: Prepared) -> Prepared:
        """The same study, with a manifest that names, under `also`, the other folders whose runs serve each arm."""
        arms = {}
        for name, job in prepared.jobs.items():
            arm = prepared.manifest["objectives"][name]
            wanted = job.measures.description | {"keep_outputs": prepared.study.keep_outputs}
            candidates = self.folders.get(job.training_key, {}) | self.first_keys.folders_of(job)
            also = []
            for key, held in sorted(candidates.items()):
                places = places_in(held, wanted)
                if key != job.key and places is not None and self.store.has_results(key):
                    places["curve"] = [places["curve"][index] for index in arm["places"]["curve"]]
                    also.append({"key": key, "places": places})
            arms[name] = arm | {"also": also}
        return replace(prepared, manifest=prepared.manifest | {"objectives": arms})
