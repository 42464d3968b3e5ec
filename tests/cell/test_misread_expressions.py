import pytest

from cudamagic.cell import split
from cudamagic.cell.misread_expressions import misread_expressions
from cudamagic.model.source import Source


def helps(body):
    text = "#define LOG(value)\n#define TILE 16\n"
    text += f"__global__ void k(float* x, int rows[4], float (&whole)[4], int n) {{ float own[4]; {body} }}"
    return [found.help for found in misread_expressions(split(Source(text), {}, ()))]


@pytest.mark.parametrize(
    ("body", "remedy"),
    [
        ("if (0 <= i < n && j > 0) return;", "write 0 <= i && i < n"),
        ("while (a || (n > x[i] + 1 >= 0)) {}", "write n > x[i] + 1 && x[i] + 1 >= 0"),
        ("for (int i = 1; 0 < i < n; i++) {}", "write 0 < i && i < n"),
        ("if (i < n); x[i] = 1;", "delete the ;"),
        ("x[0] = 1 / 3 * x[1];", "write 1.0f / 3, or check the brackets"),
        ("x[0] = sinf(x[1]) - 1 / 2;", "write 1.0f / 2, or check the brackets"),
        ("x[0] = 4 / 3 * M_PI;", "write 4.0f / 3, or check the brackets"),
        ("n = sizeof(x) / sizeof(x[0]);", "pass the number of elements as another parameter"),
        ("n = sizeof(rows) / sizeof(int);", "pass the number of elements as another parameter"),
    ],
)
def test_what_cpp_reads_otherwise_is_named(body, remedy):
    assert helps(body) == [remedy]


@pytest.mark.parametrize(
    "body",
    [
        "if (i < n && j < n || i > 0 && j > 0) return;",
        "if ((i < n) < j || i < n == j < n || (i < 0 ? j < 1 : j < 2)) return;",
        "if (i < static_cast<int>(n) && p->a > q->b && i < 1 << n) return;",
        "if (is_same<pair<int, A<B>>, C>::value && width<T>() > 0 && A<B<a && b>>::value) return;",
        "for (vector<pair<int, int>>::iterator i = a; i < b; i++) {}",
        "for (Tile<4> t; t.i < n; t.next()) {}",
        "if (i < n); else x[i] = 1; if (i) LOG(i); while (x[0]);",
        "n = n * 1 / 2 + (float)1 / 2 + 1000 / 256 * 256 + 1.0f / 2 + TILE / 32 + 0 / 4;",
        "x[0] = x[0] * -1 / 2 + (float)-1 / 3;",
        "if (i < n xor j < n) for (; i < n bitand j < 4; i += j < 2) {}",
        "if (f(a < b, c < d)) return;",
        "n = sizeof(own) / sizeof(own[0]) + sizeof(whole) / sizeof(float) + sizeof(x) / sizeof(void*);",
    ],
)
def test_correct_code_gets_no_warning(body):
    assert helps(body) == []
