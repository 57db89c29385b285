import threading

from tests.service.harness import eventually
from tests.store.starters import add_graphs, on_another_machine
from tuner.measure.turns import is_awaited, turn_on
from tuner.settings import Settings
from tuner.store import tables
from tuner.store.database import connect
from tuner.store.models import ModelStore
from workers.trainer import Trainer


def test_an_idle_worker_trains_and_gives_way_to_a_job(tmp_path):
    """On CUDA, where there is no starter's data to go through."""
    engine, busy = connect(Settings().database), threading.Lock()
    add_graphs(engine, tmp_path, range(5), on_another_machine)
    with engine.begin() as connection:
        connection.execute(tables.devices.update().values(target="cuda"))
    trainer, store = Trainer(engine, ["cuda"]), ModelStore(engine, "cuda")
    with busy:
        trainer.tend(busy)
    assert trainer._process is None

    trainer.tend(busy)
    started = trainer._process
    trainer.give_way()
    assert started.poll() is not None and not store.rows()

    trainer.tend(busy)
    assert eventually(store.in_use).origin == "trained"
    trainer.give_way()
    trainer.tend(busy)
    assert trainer._process is None


def test_a_holder_can_tell_that_its_turn_is_awaited():
    def wait_for_a_turn():
        with turn_on("cpu"):
            pass

    with turn_on("cpu"):
        assert not is_awaited("cpu")
        (waiter := threading.Thread(target=wait_for_a_turn)).start()
        assert eventually(lambda: is_awaited("cpu"))
    waiter.join()
