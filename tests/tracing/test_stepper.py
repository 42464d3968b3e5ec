import json

import pytest
from display.lab import CHROMIUM, chromium
from tracing.kernels import MATMUL, matrices

import cudamagic

RENDER = """async ([script, traces]) => {
    const widget = await import(URL.createObjectURL(new Blob([script], {type: "text/javascript"})));
    widget.default.render({model: {get: () => JSON.parse(traces)}, el: document.body});
}"""


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the PATH")
def test_the_stepper_goes_forward_and_back():
    from cudamagic.display.stepper import Stepper

    source = MATMUL.replace("float sum = 0;", "float sum = 0; // <img src=x>")
    stepper = Stepper(cudamagic.run(source, matrices(), trace=((1, 0), (2, 3)), device="cpu"))
    with chromium() as browser:
        page = browser.new_page()
        page.evaluate(RENDER, [Stepper._esm, json.dumps(stepper.traces)])
        written = page.locator(".grid .set, .grid .fresh")
        assert written.count() == 0 and page.locator("img").count() == 0
        page.locator(".line", has_text="sum +=").click()
        page.get_by_label("Step forward").click()
        assert "sum +=" in page.locator(".current").inner_text() and "p[3][0] ->" in page.locator(".facts").inner_text()
        assert written.count() == 32 and page.locator(".grid .read").count() == 2
        row = page.locator("tr", has=page.get_by_text("row", exact=True))
        assert row.locator("td").all_inner_texts() == [str(lane // 4) for lane in range(16)]
        page.get_by_label("Step", exact=True).fill("1")
        assert written.count() == 0 and page.locator(".count").inner_text().startswith("step 2 of")
