"""What the pictures of review.html cost the audit, and how the page bears 2,000 flagged images.

    python benchmarks/review_page.py [--photos 16000] [--only cost crowd]

It needs Chromium. Costs are CPU seconds, so they hold on a busy machine too. The page's times are wall times.
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

import datasets_for_benchmarks as data
from harness import show, time_command

ROOT = Path(__file__).resolve().parents[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", type=int, default=16_000)
    parser.add_argument("--only", nargs="*", choices=["cost", "crowd"], default=["cost", "crowd"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "cost" in arguments.only:
            show("CPU seconds", [cost(data.photos(arguments.photos), Path(scratch) / "cost")])
        if "crowd" in arguments.only:
            show("With every image flagged", [crowd(data.photos(2400), Path(scratch) / "crowd")])


def audit(folder, results, *settings):
    command = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--cores", 2, "audit", "--config"]
    return time_command([*command, f"data={folder}", f"results={results}", *settings], cwd=results.parent)


def cpu_seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def cost(folder, results):
    from trainready._engine.job import Job
    from trainready._report.finish import write_summary
    from trainready._stages.catalog import STAGES
    from trainready._stages.review import store_review, stored_review

    whole = audit(folder, results).cpu_seconds
    job = Job(results, STAGES["audit"], None, 1)
    queues = stored_review(job, "audit").queues
    store_review(job, {})  # Imports the decoders, which the audit has loaded anyway.
    flagged = cpu_seconds(lambda: store_review(job, queues))
    both = cpu_seconds(lambda: store_review(job, queues, browse=True))
    write_summary(results)
    (results / "review.html").unlink()
    return {
        "The whole audit": whole,
        "Flagged pictures": flagged,
        "The sample of each class": both - flagged,
        "Writing the report's files": cpu_seconds(lambda: write_summary(results)),
        "review.html, MB": (results / "review.html").stat().st_size / 1e6,
    }


def crowd(folder, results):
    from playwright.sync_api import sync_playwright

    audit(folder, results, "thresholds={dark: 1, normal_share: 1, blurry: 9}")
    figures = {f"{name}, MB": (results / name).stat().st_size / 1e6 for name in ("report.html", "review.html")}
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page = browser.new_page()
        steps = {
            "Opening, s": lambda: page.goto(f"{(results / 'review.html').as_uri()}#blurry"),
            "20 decisions, s": lambda: [page.keyboard.press("d") for _ in range(20)],
            "Dropping the rest, s": lambda: page.evaluate("document.querySelector('#whole :last-child').click()"),
        }
        for name, step in steps.items():
            started = time.perf_counter()
            step()
            page.evaluate("new Promise(requestAnimationFrame)")
            figures[name] = time.perf_counter() - started
        return {"Cards": page.locator(".card").count(), **figures}


if __name__ == "__main__":
    main()
