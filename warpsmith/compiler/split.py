"""Split a CUDA source into a device unit that needs no torch headers and a host unit that needs no nvcc.

Both units keep every line at its number. In the host unit a kernel becomes a stub that launches it and `<<<...>>>`
becomes a call, much as nvcc does it; a stub and its kernel find each other by their mangled name.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from warpsmith.compiler.declarations import CLASS_KEYS, Declaration, Method, declarations
from warpsmith.compiler.lexer import Edit, Token, apply, lex, names
from warpsmith.compiler.macros import directives, expand
from warpsmith.compiler.spec import Unsupported
from warpsmith.compiler.stubs import launches_as_calls, stub

TORCH_NAMESPACES = frozenset({"torch", "at", "c10", "py", "pybind11"})
# The parts of torch that device code may use, by the light header that declares them.
DEVICE_TORCH = {
    "Half": "c10/util/Half.h",
    "BFloat16": "c10/util/BFloat16.h",
    "opmath_type": "ATen/OpMathType.h",
    "acc_type": "ATen/AccumulateType.h",
    **dict.fromkeys(
        ("PackedTensorAccessor32", "PackedTensorAccessor64", "GenericPackedTensorAccessor", "RestrictPtrTraits"),
        "ATen/core/TensorAccessor.h",
    ),
}
KERNEL_WORDS = frozenset({"__global__", "CUTLASS_GLOBAL"})
_DEVICE_WORDS = frozenset({"__device__", "CUTLASS_DEVICE", "CUTE_DEVICE", "CUTLASS_HOST_DEVICE", "CUTE_HOST_DEVICE"})
_HOST_WORDS = frozenset({"__host__", "constexpr", "CUTLASS_HOST_DEVICE", "CUTE_HOST_DEVICE"})
_DEVICE_LIBRARIES = frozenset({"cub", "thrust", "wmma", "cooperative_groups"})
_HOST_HEADER = re.compile(r"torch/|ATen/|c10/|pybind11/|(Python\.h|vector|string|[io]+stream|sstream|\w*map|mutex)$")
_DEVICE_HEADER = re.compile(r"cub/|thrust/|cooperative_groups|mma\.h|cuda_pipeline|cuda/ptx")
# gcc can read these, but slowly.
_LIBCUDACXX_HEADER = re.compile(r"cuda/(pipeline|barrier)")
_HOST_MACRO = re.compile(r"TORCH_|(C10|AT)_CUDA_|AT_DISPATCH|AT_ERROR")
_LASTING_DIRECTIVES = {"define", "undef", "if", "ifdef", "ifndef", "elif", "else", "endif"}
# Without this, the host's copy of a device variable named `error` or `step` would bind to the C library's symbol.
_PROTECTED = '__attribute__((visibility("protected")))'
_RARE = {"__managed__", "__CUDACC__", "__NVCC__"}


@dataclass(frozen=True)
class Split:
    """`overloaded` names the kernels that share a name. `host_only` and `device_only` are in one unit alone."""

    host: str
    device: str
    has_templates: bool
    overloaded: frozenset[str]
    host_only: frozenset[str]
    device_only: frozenset[str]


def _macros(tokens: Sequence[Token]) -> dict[str, set[str]]:
    """The names that each macro's definitions use."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for line in directives(tokens):
        if line[1].text == "define" and len(line) > 2:
            found[line[2].text] |= names(line[3:])
    return dict(found)


def _with_macros_for(words: Iterable[str], macros: dict[str, set[str]]) -> set[str]:
    """The words, and every macro that expands to something with one of them."""
    users = defaultdict(list)
    for macro, used in macros.items():
        for name in used:
            users[name].append(macro)
    found, pending = set(), list(words)
    while pending:
        if (word := pending.pop()) not in found:
            found.add(word)
            pending += users[word]
    return found


def _namespaces_named(texts: list[str]) -> list[str]:
    """By `using namespace x;` and `namespace y = x;`. Anywhere else, a bare `at` or `py` is a variable."""
    return re.findall(r"namespace (?:\w+ = )?(\w+) [;:]", " ".join(texts))


def _outside(tokens: Sequence[Token], edits: Iterable[Edit]) -> list[Token]:
    """The tokens that the edits, which are in order, leave."""
    kept, pending = [], list(edits)[::-1]
    for token in tokens:
        while pending and pending[-1].end <= token.start:
            pending.pop()
        if not pending or token.start < pending[-1].start:
            kept.append(token)
    return kept


def _around_directives(edits: Iterable[Edit], tokens: Sequence[Token]) -> Iterator[Edit]:
    """A `#define` or an `#if` holds beyond the function that it stands in, so it stays when that is removed."""
    lines = [line for line in directives(tokens) if line[1].text in _LASTING_DIRECTIVES]
    for start, end, text in edits:
        for line in lines:
            if start < line[0].start < end:
                yield Edit(start, line[0].start, text)
                start, text = line[-1].end, ""
        yield Edit(start, end, text)


def _without(method: Method, item: Declaration) -> Edit:
    """Remove a method. A constructor is replaced by a dummy one, so that the class keeps its layout.

    A derived class may use its base's tail padding only if the base is not a POD, as one with a constructor is not.
    """
    classes = {name.text for key, name in itertools.pairwise(item.tokens) if key.text in CLASS_KEYS}
    name = next((name.text for name, after in itertools.pairwise(method.head) if after.text == "("), "")
    start = method.head[0].start
    return Edit(start, method.definition[-1].end, f"{name}(char (&)[{start}]);" if name in classes else "")


def _is_used_without_its_name(item: Declaration, declared: set[str]) -> bool:
    """An operator, a using-directive, or a specialisation of a header's template. Only host code uses std::hash."""
    template = item.specialises()
    if template and template != "hash" and template not in declared:
        return True
    return "operator" in item.qualifiers or {"using", "namespace"} <= item.qualifiers


class _Splitter:
    def __init__(self, tokens: list[Token], macros: dict[str, set[str]]) -> None:
        self.shared: list[Edit] = []
        self.host: list[Edit] = []
        self.device: list[Edit] = []
        self._macros, self._libraries = macros, set(_DEVICE_LIBRARIES)
        self._device_words = _with_macros_for(_DEVICE_WORDS, macros)
        self._host_words = _with_macros_for(_HOST_WORDS, macros)
        self._host_signs = {"<<<", *_with_macros_for(filter(_HOST_MACRO.match, names(tokens)), macros)}
        self.items = list(declarations([token for token in tokens if token.directive is None], self.shared))
        self.kernels = [item for item in self.items if item.qualifiers & KERNEL_WORDS]

    def _is_device_only(self, words: set[str]) -> bool:
        return bool(words & self._device_words and not words & self._host_words)

    def _is_host_only(self, tokens: Sequence[Token]) -> bool:
        """Whether it launches a kernel, or uses a part of torch that device code cannot."""
        texts = [token.text for token in tokens]
        if TORCH_NAMESPACES.intersection(_namespaces_named(texts)) or not self._host_signs.isdisjoint(texts):
            return True
        triples = zip(texts, texts[1:], [*texts[2:], ""], strict=False)
        return any(a in TORCH_NAMESPACES and b == "::" and c not in DEVICE_TORCH for a, b, c in triples)

    @staticmethod
    def _is_kernel_or_variable(item: Declaration) -> bool:
        is_variable = item.parameters is None and item.keyword not in ("struct", "class")
        return bool(item.qualifiers & (KERNEL_WORDS | {"__constant__", "__device__"} if is_variable else KERNEL_WORDS))

    def for_host(self, item: Declaration) -> None:
        if self._is_kernel_or_variable(item):
            # With external linkage, the symbol has the same name in both units.
            external = {"static": "", "CUTLASS_GLOBAL": "__global__"}
            self.shared += [
                Edit(word.start, word.end, external[word.text]) for word in item.head if word.text in external
            ]
            self.host += stub(item)
            self.host += [
                Edit(word.start, word.end, _PROTECTED)
                for word in item.head
                if word.text in ("__device__", "__constant__")
            ]
        elif item.parameters is not None and self._is_device_only(item.qualifiers):
            self.host.append(item.removal)
        elif "namespace" in item.qualifiers and (item.names & self._libraries or _names_libcudacxx(item)):
            if item.keyword == "namespace":
                self._libraries.add(item.tokens[1].text)
            self.host.append(item.removal)
        else:
            # The host compiler could not read a device-only method. A constructor is left as a declaration,
            # unless it is `{}`: then a `__device__` variable may have it, and the host runs it for its own copy.
            emptied = [
                Edit(code[0].start, code[-1].end, ";" if code[0].text == ":" else "{ __builtin_unreachable(); }")
                for head, code in item.methods()
                if self._is_device_only(names(head)) and len(code) > 2
            ]
            if not names(_outside(item.tokens, emptied)) & self._libraries:
                self.host += emptied
            elif item.parameters is None:
                self.host.append(item.removal)
            else:
                raise Unsupported("host code that calls a library of kernels")

    def for_device(self, wanted: Iterable[str]) -> list[Declaration]:
        """The device unit takes all device code, and whatever may declare a name that it uses. Returns the rest."""
        taken, declaring, uses = set(), defaultdict(list), {}
        declared = {name for item in self.items if not item.specialises() for name in item.declares()}
        for item in self.items:
            dropped = [
                _without(method, item)
                for method in item.methods()
                if method.head
                and self._is_host_only([*method.head, *method.definition])
                and not names(method.head) & {"virtual", *self._device_words}
            ]
            tokens = _outside(item.tokens, dropped)
            uses[item] = names(tokens)
            self.device += dropped
            is_device_code = self._is_kernel_or_variable(item) or item.names & self._device_words
            if self._is_host_only(tokens):
                if is_device_code:
                    raise Unsupported("device code that uses torch or launches kernels")
            elif is_device_code or _is_used_without_its_name(item, declared):
                taken.add(item)
            else:
                for name in item.declares():
                    declaring[name].append(item)
        pending, seen = [*wanted, *(name for item in taken for name in uses[item])], set()
        while pending:
            name = pending.pop()
            if name not in seen:
                seen.add(name)
                pending += self._macros.get(name, ())
                for item in declaring[name]:
                    if item not in taken:
                        taken.add(item)
                        pending += uses[item]
        rest = [item for item in self.items if item not in taken]
        templates = {name for item in taken if item.template for name in item.declares()}
        if parted := templates & {item.specialises() for item in rest}:
            raise Unsupported(f"device code uses {min(parted)}, and a specialisation of it uses torch")
        return rest


def _names_libcudacxx(item: Declaration) -> bool:
    """Whether it opens or renames a namespace of libcu++ that holds only device code."""
    return bool(re.search(r"(namespace|=) (:: )?cuda :: (device|ptx)\b", " ".join(token.text for token in item.tokens)))


def _includes(source: str, tokens: Sequence[Token], pattern: re.Pattern[str]) -> list[Edit]:
    lines = (line for line in directives(tokens) if line[1].text == "include" and len(line) > 2)
    return [
        Edit(line[0].start, line[-1].end)
        for line in lines
        if pattern.match(source[line[2].start : line[-1].end].strip('<>" '))
    ]


def _hides_a_kernel(item: Declaration) -> bool:
    """One that was misread, such as an `operator>=`, runs on over those that follow it.

    A kernel in a plain function's body is no such case: it is an error, which the host's compiler finds at once.
    """
    if item.qualifiers & KERNEL_WORDS:
        return not item.name
    is_function = item.body and not item.qualifiers & {"namespace", "extern"}
    return bool(item.names & KERNEL_WORDS) and not is_function


def split(source: str, wanted: Iterable[str] = (), defined: Iterable[str] = ()) -> Split:
    """`wanted` are further names that the device unit must declare: those in its template kernels' arguments.

    `defined` are the macros that flags define.
    """
    source = re.sub(r"\\[^\S\n]+\n", "\\\n", source)  # the compilers join such lines too
    tokens = lex(source)
    if rare := names(tokens) & _RARE:
        raise Unsupported(f"the source uses {min(rare)}")
    if macros := _macros(tokens):
        source = expand(source, _with_macros_for(_DEVICE_WORDS, macros), {*macros, *defined})
        tokens = lex(source)
    if (
        names(token for token in tokens if token.directive is None)
        & _with_macros_for(KERNEL_WORDS, macros) - KERNEL_WORDS
    ):
        raise Unsupported("a kernel defined by a macro that depends on a condition")

    splitter = _Splitter(tokens, macros)
    if any(map(_hides_a_kernel, splitter.items)):
        raise Unsupported("a kernel whose declaration is unclear")
    for item in splitter.items:
        splitter.for_host(item)
    unneeded = splitter.for_device(wanted)
    device = [*splitter.shared, *splitter.device, *(item.removal for item in unneeded)]
    host = [*splitter.shared, *splitter.host, *launches_as_calls(tokens), *_includes(source, tokens, _DEVICE_HEADER)]
    host += [Edit(token.start, token.end) for token in tokens if token.text in ("__noinline__", "__grid_constant__")]
    removed = {*splitter.host}
    host, device = (list(_around_directives(edits, tokens)) for edits in (host, device))
    if not re.search(r"(?<!\w::)\bcuda\s*::|namespace\s+cuda\b", apply(source, host)):
        host += _includes(source, tokens, _LIBCUDACXX_HEADER)
    counts = Counter(kernel.name for kernel in splitter.kernels if kernel.body)
    return Split(
        host=apply(source, host),
        device=apply(source, [*device, *_includes(source, tokens, _HOST_HEADER)]),
        has_templates=any(kernel.template for kernel in splitter.kernels),
        overloaded=frozenset(name for name, count in counts.items() if count > 1),
        host_only=frozenset().union(*(item.declares() for item in unneeded)),
        device_only=frozenset().union(*(item.declares() for item in splitter.items if item.removal in removed)),
    )
