"""Changes a library in every process that imports it, without touching its files."""

import functools
import importlib.util
import sys


class _Finder:
    def __init__(self, name, change):
        self.name, self.change = name, change

    def find_spec(self, name, path, target=None):
        if name != self.name:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        # A library may only be asking whether the module exists.
        sys.meta_path.insert(0, self)
        if spec:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), self.change(module))
        return spec


def after_import(name):
    """Decorates a function that is given the module, once it has been imported."""

    def register(change):
        if name in sys.modules:
            change(sys.modules[name])
        else:
            sys.meta_path.insert(0, _Finder(name, change))
        return change

    return register


@functools.cache
def plant(name, code):
    """Runs the code as if it were the end of that module. Once, although a venv reads its .pth files twice."""
    after_import(name)(lambda module: exec(code, vars(module)))
