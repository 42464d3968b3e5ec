import pytest

NOTHING = "%%cuda_launch\n__global__ void nothing() {}"


def test_the_device_page_tells_block_limits_from_a_multiprocessors(cell):
    block, multiprocessor = cell("%cuda_device cpu:rtx3090").text.split("\n\n")[1:3]
    assert "One block" in block
    assert "1,024" in block
    assert "One multiprocessor" in multiprocessor
    assert "1,536" in multiprocessor


def test_a_selected_device_is_used_and_marked(cell):
    cell("%cuda_device cpu:t4")
    assert "Tesla T4" in cell(NOTHING).text
    assert "Tesla T4" in cell("%cuda_device").text
    assert [line.split()[0] for line in cell("%cuda_device --list").text.splitlines() if "current" in line] == [
        "cpu:t4"
    ]


def test_an_unknown_device_fails_and_selects_nothing(cell):
    cell("%cuda_device cpu:t4")
    shown = cell("%cuda_device a1000")
    assert shown.error
    assert shown.stdout.startswith("error[unknown-device]")
    assert "did you mean a100?" in shown.stdout
    assert "Tesla T4" in cell("%cuda_device").text


@pytest.mark.gpu
def test_a_real_card_is_listed_and_shown(cell):
    assert "(gpu:0)" in cell("%cuda_device gpu").text
    assert [line.split()[0] for line in cell("%cuda_device --list").text.splitlines() if "current" in line] == ["gpu:0"]


def test_explain_shows_a_page_with_its_examples(cell):
    shown = cell("%cuda_explain error[block-too-large]")
    assert "Wrong:" in shown.text
    assert "Wrong" in shown.cards[0]
    assert "<<<" not in shown.cards[0]


def test_explain_lists_the_codes_and_corrects_a_wrong_one(cell):
    assert "bad-flag" in cell("%cuda_explain").text
    shown = cell("%cuda_explain block-to-large")
    assert shown.error
    assert "did you mean block-too-large?" in shown.stdout
