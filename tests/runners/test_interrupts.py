import signal
import time

import pytest

from scenebeam.runners.launch import interruptible


class InterruptedWhileCollected:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)


def test_ctrl_c_in_a_finaliser_is_not_lost():
    def job():
        InterruptedWhileCollected()
        time.sleep(30)

    with pytest.raises(KeyboardInterrupt), interruptible([signal.SIGINT]):
        job()


def test_ctrl_c_that_a_runner_wraps_is_still_an_interrupt():
    def job():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt as error:
            raise RuntimeError("while running a step") from error

    with pytest.raises(KeyboardInterrupt), interruptible([signal.SIGINT]):
        job()
