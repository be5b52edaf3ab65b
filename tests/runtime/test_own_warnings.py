import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from ssdl_ppl._runtime.jobs import run_all
from ssdl_ppl._runtime.own_warnings import held_back, warn
from ssdl_ppl.errors import ConvergenceWarning, DataWarning


def test_jobs_hold_back_what_their_caller_does_and_nothing_else():
    def job(_):
        warn("held", ConvergenceWarning)
        warn("given", DataWarning)

    with warnings.catch_warnings(record=True, action="always") as seen:
        with held_back(ConvergenceWarning):
            run_all(lambda _: run_all(job, range(2), 2, local=True), range(2), 2)
        warn("afterwards", ConvergenceWarning)
    assert [str(own.message) for own in seen] == ["given"] * 4 + ["afterwards"]
    assert {own.filename for own in seen} == {__file__}


def test_another_thread_still_warns():
    thread = threading.Thread(target=lambda: warn("theirs", ConvergenceWarning))
    with pytest.warns(ConvergenceWarning, match="theirs"), held_back(ConvergenceWarning):  # noqa: PT031
        thread.start()
        thread.join()


def test_two_fits_that_overlap_on_threads_silence_only_their_members():
    """The first to begin is the first to end, which would leave swapped filters behind."""
    has_begun, may_end = ([threading.Event() for _ in range(2)] for _ in range(2))

    def fit(number):
        with held_back(ConvergenceWarning):
            has_begun[number].set()
            may_end[number].wait(60)
            warn("a member's", ConvergenceWarning)

    with (
        warnings.catch_warnings(record=True, action="always") as seen,
        ThreadPoolExecutor(2) as pool,
    ):
        fits = []
        for number in range(2):
            fits.append(pool.submit(fit, number))
            assert has_begun[number].wait(60)
        for number in range(2):
            may_end[number].set()
            fits[number].result()
        warn("afterwards", ConvergenceWarning)
    assert [str(own.message) for own in seen] == ["afterwards"]
