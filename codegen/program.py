"""A program is a template with its parameters. Naming one is cheap; only rendering loads Mako."""

import hashlib
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

_PACKAGE = Path(__file__).parent
# A wheel holds the templates inside this package, and a checkout beside it.
TEMPLATES = next(
    folder for folder in (_PACKAGE / "templates", _PACKAGE.parent / "templates") if folder.is_dir()
)


@dataclass(frozen=True)
class Program:
    """One unit of compilation. Its fields are all that its source depends on."""

    template: ClassVar[str]  # its path among the templates, less .cl.mako

    @property
    def identity(self) -> str:
        """Equal for two programs only if one generator renders them alike."""
        return repr(self)

    @property
    def label(self) -> str:
        """A short name for people, fit for a file name."""
        return self.template.rpartition("/")[2]

    def render(self) -> str:
        """The OpenCL C source. The template sees this object as `p`."""
        source: str = _lookup().get_template(f"{self.template}.cl.mako").render(p=self)
        return re.sub(r"\n{3,}", "\n\n", source).strip() + "\n"  # defs leave blank lines behind


@cache
def generator_digest() -> str:
    """Changes whenever a template or the generator does."""
    digest = hashlib.sha256()
    for path in (*sorted(_PACKAGE.rglob("*.py")), *sorted(TEMPLATES.glob("*/*.mako"))):
        digest.update(path.read_bytes())
    return digest.hexdigest()


@cache
def _lookup() -> Any:
    from mako.lookup import TemplateLookup

    return TemplateLookup([str(TEMPLATES)], strict_undefined=True, input_encoding="utf-8")
