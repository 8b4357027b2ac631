"""The report as a web page, from simulated results."""

from html.parser import HTMLParser

import pytest
from simulation import IMAGE, Simulation, description
from support import DATA

from envforge.api import Report, read_validation
from envforge.validate.page import as_html
from envforge.validate.report import nodes_at_fault

MARKUP = '<script>alert(1)</script><img src="http://example.org/a" onerror="x">'


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(as_html(report))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, wanted, **having):
        return [found for tag, found in self.tags if tag == wanted and having.items() <= found.items()]


@pytest.fixture(scope="module")
def report():
    cluster = Simulation(description(), 512)
    cluster.set_links(300, 21)
    cluster.facts(17)["driver"] = "570.86.15"
    cluster.result(44, "gpu.health").update(status="fail", cause="gpu-unhealthy", detail=MARKUP, log=MARKUP)
    cluster.result(45, "gpu.health").update(status="skip")
    cluster.result(47, "nccl.transport").update(status="fail", cause="nccl-on-sockets")
    cluster.events[46][0]["name"] = MARKUP
    for rank in range(512):
        cluster.result(rank, "launch.shm").update(status="fail", cause="shm-too-small")
    return read_validation(IMAGE, cluster.lines())


def test_each_node_has_its_own_result_for_each_check(report):
    def row(rank):
        letters = zip(report.checks, report.nodes[rank].results, strict=True)
        return {
            check.id: letter
            for check, letter in letters
            if letter != report.nodes[0].results[report.checks.index(check)]
        }

    assert report.nodes[1].results[[check.id for check in report.checks].index("packages.lock")] == "-"
    assert [row(rank) for rank in (1, 17, 44, 45, 300)] == [
        {},
        {"cluster.driver": "f"},
        {"gpu.health": "f"},
        {"gpu.health": "s"},
        {"nccl.pairs": "w"},
    ]


def test_a_check_that_fails_everywhere_or_spans_all_nodes_blames_none(report):
    assert nodes_at_fault(report) == ["gpu017", "gpu044", "gpu300"]


def test_a_dead_node_does_not_hide_a_slow_one_or_fail_its_partners():
    cluster = Simulation(description(), 16)
    cluster.set_links(3, 21)
    cluster.set_links(9, None)
    report = read_validation(IMAGE, cluster.lines())
    assert nodes_at_fault(report) == ["gpu003", "gpu009"]
    assert [node.name for node in report.nodes if "f" in node.results] == ["gpu009"]


def test_512_nodes_take_six_rows_and_the_slow_one_stands_out(report):
    page = Page(report)
    assert len(page.all("th", scope="row")) == 6
    slow = [cell["title"] for cell in page.all("i", **{"class": "slow"})]
    assert len(slow) == 20 and all("gpu300" in title and title.endswith(": 21 GB/s") for title in slow)
    assert [name["title"] for name in page.all("b", **{"class": "fail"})] == ["gpu300"]
    assert "--exclude gpu017,gpu044,gpu300" in page.text


def test_text_stays_text_and_nothing_is_fetched(report):
    page = Page(report)
    assert MARKUP in page.text
    assert not {tag for tag, _ in page.tags} & {"script", "img", "link", "a"}
    assert not {name for _, attributes in page.tags for name in attributes} & {"src", "href", "onerror"}


def test_an_earlier_report_of_one_host_has_its_verdict_and_checks():
    report = Report.model_validate_json((DATA / "schema1-report.json").read_text())
    page = Page(report)
    assert report.summary in page.text and all(check.id in page.text for check in report.checks)
    assert "Nodes by check" not in page.text


def test_the_ending_chooses_the_page(envforge, tmp_path):
    (tmp_path / "log").write_text("".join(Simulation(description(), 2).lines()))
    envforge("validate", IMAGE, "--from-log=log", "--report=fleet.html")
    assert "Nodes by check" in (tmp_path / "fleet.html").read_text()
