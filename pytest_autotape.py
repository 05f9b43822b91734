"""A pytest plugin that makes one test of each property of each op that a package defines.

It lies outside the package, so that pytest can load it without importing NumPy.
"""

import importlib
import pkgutil
from collections.abc import Iterator
from typing import Any

import pytest

_NOT_IMPORTED = frozenset(["__main__", "conftest", "setup", "test", "tests"])


class _Hooks:
    @pytest.hookspec(firstresult=True)
    def pytest_autotape_options(self, op: str) -> dict[str, Any] | None:
        """Keyword arguments of `check_op` for the op of this name, such as `strategy`."""


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(_Hooks)
    # pytest would rewrite the asserts of all that is installed with a plugin, and offers no way to say no.
    getattr(pluginmanager.rewrite_hook, "_must_rewrite", set()).discard("autotape")


def pytest_addoption(parser: pytest.Parser) -> None:
    group, about = parser.getgroup("autotape"), "check each op that this package or module defines"
    group.addoption("--autotape-ops", action="append", default=[], metavar="PACKAGE", help=about)
    group.addoption("--autotape-seed", type=int, default=0, metavar="N", help="seed of the inputs (0)")
    group.addoption("--autotape-depth", type=int, default=25, metavar="N", help="random examples a test (25)")
    group.addoption("--autotape-order", type=int, metavar="N", help="highest derivative (2, if it exists)")
    parser.addini("autotape_ops", about, type="args")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Any:
    report = yield
    if isinstance(collector, pytest.Session):
        config = collector.config
        for package in dict.fromkeys(config.getoption("autotape_ops") or config.getini("autotape_ops")):
            report.result.append(_Package.from_parent(collector, name=package, nodeid=package))
    return report


class _Package(pytest.Collector):
    def collect(self) -> Iterator[pytest.Item]:
        from autotape.core.registry import OPS
        from autotape.testing import PROPERTY_NAMES

        _import_all(self.name)
        names = [name for name, op in OPS.items() if f"{op.module}.".startswith(f"{self.name}.")]
        if not names:
            raise self.CollectError(f"{self.name} defines no op with at.define_op")
        for name in sorted(names):
            for check in PROPERTY_NAMES:
                yield _Check.from_parent(self, name=f"{name}[{check}]", op=name, check=check)


def _import_all(name: str) -> None:
    for module in pkgutil.iter_modules(getattr(importlib.import_module(name), "__path__", [])):
        if module.name not in _NOT_IMPORTED and not module.name.startswith("test_"):
            _import_all(f"{name}.{module.name}")


class _Check(pytest.Item):
    def __init__(self, *, op: str, check: str, **options: Any) -> None:
        super().__init__(**options)
        self._op, self._check = op, check

    def runtest(self) -> None:
        from autotape.testing import check_op

        config = self.config
        options: dict[str, Any] = {
            "seed": config.getoption("autotape_seed"),
            "max_examples": config.getoption("autotape_depth"),
            "order": config.getoption("autotape_order"),
            **(config.hook.pytest_autotape_options(op=self._op) or {}),
            "properties": [self._check],
        }
        report = check_op(self._op, **options)
        if reason := report.skipped.get(self._check.replace("_", " ")):
            pytest.skip(reason)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return str(excinfo.value) if excinfo.type is AssertionError else super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, self.name
