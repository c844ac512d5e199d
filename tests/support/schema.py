"""Finds every table of the store, whichever file declares it."""

import importlib
import pkgutil

import orchestrator.store


def import_every_table():
    for module in pkgutil.iter_modules(orchestrator.store.__path__, "orchestrator.store."):
        importlib.import_module(module.name)
