"""The splitter, and the other steps that only read a source."""

import ast
import re
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpsmith.compiler.diagnostics import render
from warpsmith.compiler.discover import discover
from warpsmith.compiler.flags import sort_flags
from warpsmith.compiler.macros import expand
from warpsmith.compiler.spec import Spec, Unsupported
from warpsmith.compiler.split import split
from warpsmith.compiler.streams import launch_on_current_stream

# A declaration with a marker, N, and whether that marker belongs in the host unit and in the device unit.
PIECES = [
    ("__global__ void k@(float* a, int n) {\n  a[0] = N;\n}", False, True),
    ("template <class T, int W = (2 > 1)>\nstatic __global__ void t@(T* a) {\n  a[0] = N; }", False, True),
    ("__device__ inline float d@(float x) { if (x) { return '}'; }\n return N; }", False, True),
    ("__host__ __device__ int b@() { return N; }", True, True),
    ('torch::Tensor h@(torch::Tensor x) {\n  k<<<dim3(1, 2),\n 3>>>(x, "{", N);\n  return x;\n}', True, False),
    ("static int unused@(int x) { return x << N; }", True, False),
    ("struct S@ { __device__ int get() const { return N; } int v; };", False, True),
    ("namespace { namespace n@ {\n__constant__ int c[N];\n} }", True, True),
    ("#define M@(x) \\\n  ((x) + N)", True, True),
    ("#define K@(name, x) __global__ void name##@() { x; }\nK@(k, N\n)", False, True),
    ("template <int A = 1 << 2, class = int> __global__ void u@(const T, int*) { N; }", False, True),
    ("struct C@ { __device__ C@() : a{1}, b(N) {} int a, b; };", False, True),
    ("struct B@ { static int of(at::Tensor x) { return N; } __device__ void f() {} };", True, False),
    ("/* __global__ void c() { N */ // <<< }", True, True),
]


@given(st.lists(st.sampled_from(PIECES), max_size=8), st.sampled_from(["\n", "\n\n", "\n// {\n"]))
def test_each_declaration_goes_to_its_unit_and_stays_on_its_line(pieces, gap):
    source = gap.join(text.replace("@", str(at)).replace("N", f"77{at}77") for at, (text, _, _) in enumerate(pieces))
    parts = split(source)
    for unit, wanted in ((parts.host, 1), (parts.device, 2)):
        assert unit.count("\n") == source.count("\n")
        for at, piece in enumerate(pieces):
            line = source[: source.index(f"77{at}77")].count("\n")
            assert (f"77{at}77" in unit.split("\n")[line]) == piece[wanted]
    assert "k<<<" not in parts.host
    assert "torch" not in parts.device


WORDS = "__global__ __device__ void k ( ) { } < > <<< >>> ; , = template namespace struct # define \" ' /* // \\ \n ::"


@given(st.lists(st.sampled_from(WORDS.split(" ")), max_size=25).map(" ".join))
def test_any_text_is_split_or_refused(source):
    try:
        assert split(source).device.count("\n") == source.count("\n")
    except Unsupported as reason:
        assert str(reason)


def test_the_device_unit_takes_what_its_kernels_use():
    source = "constexpr int A = 1;\nconstexpr int B = A;\nconst int C = 3;\n#define D B\n__global__ void k() { D; }"
    assert split(source).device == source.replace("const int C = 3;", "")


@pytest.mark.parametrize(
    "specialisation",
    [
        "template <> constexpr int kSize<half> = 7;",
        "template <> struct Traits<half> : Base<7> {};",
        "template <class T> struct Traits<T*> final : Base<7> {};",
        "template <> constexpr int size<half>() { return 7; }",
    ],
)
def test_the_device_unit_keeps_each_specialisation_of_what_it_uses(specialisation):
    """Without it the primary template would be used, and nothing would say so."""
    kernel = "__global__ void k() { kSize<half>, Traits<half>::value, size<half>(); }"
    assert specialisation in split(f"{specialisation}\n{kernel}").device


@pytest.mark.parametrize(
    ("specialisation", "is_kept"),
    [
        ("template <> struct cutlass::sizeof_bits<Pair> : Bits<7> {};", True),
        ("template <> struct std::hash<Pair> {};", False),
    ],
)
def test_the_device_unit_keeps_a_specialisation_that_only_a_header_may_use(specialisation, is_kept):
    source = f"struct Pair {{}};\n{specialisation}\n__global__ void k(Pair pair) {{}}"
    assert (specialisation in split(source).device) == is_kept


def test_a_specialisation_that_the_device_unit_needs_and_cannot_read_is_left_to_the_stock_build():
    source = """template <class T> struct Traits { static constexpr int n = 4; };
template <> struct Traits<double> { static constexpr int n = 2; static constexpr auto dtype = torch::kDouble; };
template <class T> __global__ void k(T* x) { *x = Traits<T>::n; }"""
    with pytest.raises(Unsupported, match="Traits"):
        split(source)


@pytest.mark.parametrize(
    "source",
    [
        "__device__ bool operator>=(V a, V b) { return true; }\n__global__ void k() {}\nconst int n = 1;",
        "QUIET(177)\nnamespace ours { __global__ void k() {} }",
    ],
)
def test_a_kernel_that_would_stay_in_the_host_unit_is_left_to_the_stock_build(source):
    with pytest.raises(Unsupported, match="unclear"):
        split(source)


def test_a_kernel_inside_a_function_is_left_for_the_hosts_compiler_to_refuse():
    assert "void k() {}" in split("void run() { __global__ void k() {} }").host


def test_a_variable_of_the_host_stays_there_though_its_type_has_the_name_of_a_parameter():
    assert "cache" not in split("std::map<int, Map> cache;\n__global__ void k(Map map) {}").device


def test_the_device_unit_takes_the_types_that_only_an_instance_names():
    source = "struct Small {};\ntemplate <class T> __global__ void k() {}"
    assert ["Small" in split(source, wanted).device for wanted in ([], ["Small"])] == [False, True]


MACROS = r"""
#define N 8
#define EMPTY
#define TEXT(x) #x
#define VALUE(x) TEXT(x)
#define JOIN(a, b) a##b
#define JOIN_VALUES(a, b) JOIN(a, b)
#define EACH(f, ...) f(1, __VA_ARGS__) f(N, __VA_ARGS__)
#define NONE() -
#define BOTH(a, b) a && b >> 1
"""


@pytest.mark.parametrize(
    "use",
    [
        'TEXT(N) VALUE(N) TEXT(a  +b "c\\n") VALUE(f(N,N)) VALUE(a.JOIN(m, N).N b)',
        "JOIN(a, N) JOIN_VALUES(a, N) JOIN(, b) JOIN(a,) JOIN(a b, c d) JOIN(N, )",
        "EACH(JOIN, u) EACH(g, (x, y), z) EACH(g)",
        "NONE()NONE() -NONE() TEXT EMPTY; BOTH(<1, 2>)",
        "\n#undef N\nN VALUE(N)",
    ],
)
def test_macros_expand_as_the_preprocessor_expands_them(use):
    def preprocessed(text):
        output = subprocess.run(["g++", "-E", "-P", "-xc++", "-"], input=text, text=True, capture_output=True).stdout
        return re.findall(r'"(?:\\.|[^"])*"|\w+|&&|>>|--|\S', output)

    expanded = expand(MACROS + use, set()).removeprefix(MACROS)
    assert preprocessed(expanded) == preprocessed(MACROS + use) != []


@pytest.mark.parametrize("blank", [" ", "\t", "\r"])
def test_a_blank_after_a_backslash_changes_nothing(blank):
    source = "#define TWICE(x) \\\n  ((x) * 2)\nint unused;\n__global__ void k(int* a) { *a = TWICE(1); }"
    assert split(source.replace("\\", f"\\{blank}")) == split(source)


def test_a_macro_that_a_flag_may_replace_is_left_to_the_compilers():
    source = "#ifndef N\n#define N 1\n#endif\nconstexpr int n = N;"
    assert expand(source, set()) == source


@pytest.mark.parametrize(
    ("source", "defined"),
    [
        ("#ifndef M\n#define M 1\n#endif\nauto m = VALUE(M);", []),
        ("int JOIN_VALUES(a, M);", ["M"]),
        ("int JOIN_VALUES(a, __LINE__);", []),
        ("int M = 1;\n#define M (M + 1)\nint m = M;", []),
    ],
)
def test_a_macro_that_would_expand_to_something_else_is_left_to_the_stock_build(source, defined):
    with pytest.raises(Unsupported, match="macro"):
        split(MACROS + source, defined=defined)


def test_a_flags_macro_does_not_reach_the_source_that_the_stock_build_hides_it_from():
    """The host would count tiles of 64, for a kernel with tiles of 32."""
    spec = Spec("e", cuda="#ifndef TILE\n#define TILE 32\n#endif", cflags=("-DTILE=64",))
    with pytest.raises(Unsupported, match="TILE"):
        sort_flags(spec, "sm_90", 17)
    assert sort_flags(replace(spec, cuda_cflags=spec.cflags), "sm_90", 17).defined == {"TILE"}


def test_macros_that_explode_are_left_to_the_stock_build():
    source = "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(40)) + "M40"
    with pytest.raises(Unsupported, match="too much"):
        split(source)


@pytest.mark.parametrize(
    ("source", "found", "complete"),
    [
        ('n = 2 * 2\ns = f"a{n}" + "b"\ne = load_inline("e", s)', [("a4b", True)], True),
        ('try:\n    e = load_inline("e", ["a", "b"])\nexcept Exception:\n    pass', [("a\nb", False)], True),
        ('s = "a"\ns += "b"\ne = load_inline("e", s)', [], False),
        ('s = ["a"]\ns.append("b")\ne = load_inline("e", s)', [], False),
        ('e = load_inline("e", "a" * 10**12)', [], False),
    ],
)
def test_only_constant_calls_are_built_ahead(source, found, complete):
    calls, is_complete = discover(ast.parse(source))
    assert ([(call.spec.cpp, call.certain) for call in calls], is_complete) == (found, complete)


def test_each_line_gets_its_first_error_only():
    output = "".join(
        f"cpp_sources:{line}:1: error: {text}\n" for line, text in ((1, "cause"), (1, "effect"), (2, "other"))
    )
    message = render(output, Spec("e", cpp="a;\nb;"), 'cpp = """\na;\nb;\n"""')
    assert message == "line 2: cause\n    a;\nline 3: other\n    b;"


def test_an_error_inside_a_header_is_put_at_the_line_that_led_there():
    output = """/x/include/a.h: In instantiation of 'void f(T) [with T = int]':
main.cpp:3:4:   required from here
/x/include/a.h:90:1: error: no member 'y' in 'S<T>' [with T = std::__cxx11::basic_string<char>]
"""
    candidate = 'n = 1\ncpp = f"""int a = {n};\nf({n} + 12345);\n"""'
    message = render(output, Spec("e", cpp="int a = 1;\nf(1 + 12345);\n"), candidate)
    assert message == "line 3: no member 'y' in 'S<T>'\n    f(1 + 12345);"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("k<<<dim3(1, 2), 3>>>(a);", "k<<<dim3(1, 2), 3, 0, S>>>(a);"),
        ("k<T, 2><<<1, 2, n>>>(a);", "k<T, 2><<<1, 2, n, S>>>(a);"),
        ("k<<<1, 2, 0, 0>>>(a);", "k<<<1, 2, 0, S>>>(a);"),
        ("cudaMemset(p, 0, f(a, b));", "cudaMemsetAsync(p, 0, f(a, b), S);"),
    ],
)
def test_launches_are_moved_to_the_current_stream(before, after):
    mended = launch_on_current_stream(f'# é\ns = f"""{{1}}\n{before}"""')
    stream = after.replace(", S", ", c10::cuda::getCurrentCUDAStream()")
    assert mended == f'# é\ns = f"""#include <c10/cuda/CUDAStream.h>\n{{1}}\n{stream}"""'
    assert launch_on_current_stream(mended) == mended
