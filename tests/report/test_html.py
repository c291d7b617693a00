from farm.report.document import Caution, Document, Section, Table
from farm.report.files import render, save_report
from tests.report.browser import assert_fits, opened
from tests.report.sample import COMMAND, NAMES, SCRIPT, sample_document


def test_the_report_works_offline_wide_narrow_and_on_paper(tmp_path):
    document = sample_document()
    with opened(save_report(document, tmp_path / "report.html")) as page:
        assert page.title() == f"Evaluation of {SCRIPT}"
        assert page.locator("script").count() == 0
        assert page.locator(".answer").inner_text() == document.answer
        assert page.locator("header .warning").last.inner_text() == "One host differs."
        assert page.locator("tbody td:first-child").all_inner_texts()[:4] == NAMES[:4]
        assert page.locator("pre").inner_text() == COMMAND
        assert page.locator("img").count() == 9
        for width in (1400, 340):
            assert_fits(page, width)
        page.get_by_role("link", name="Curves").click()
        assert 30 < page.get_by_role("heading", name="Curves").bounding_box()["y"] < 100
        page.emulate_media(media="print")
        assert page.locator("pre").evaluate("code => code.scrollWidth <= code.clientWidth")


def test_a_long_table_is_cut_and_says_so():
    page = render(Document("", "", [Section("", [Table("Long", ["row"], [[n] for n in range(50_000)])])]))
    assert len(page) < 100_000
    assert "the first 1,000 rows of 50,000" in page


def test_many_cautions_fold_but_none_is_lost():
    page = render(Document("", "", [Section("", [Caution(f"doubt {n % 9}.") for n in range(12)])]))
    assert [page.count(f"doubt {n}.") for n in range(9)] == [1] * 9
    assert page.index("doubt 2.") < page.index("6 more warnings") < page.index("doubt 3.")
