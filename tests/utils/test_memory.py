import gc
import weakref

from vesseltrace.utils.memory import GarbageCollectorFreezer


class ReferenceCycle:
    def __init__(self):
        self.self_reference = self


def test_freezer_without_new_imports_pins_only_earlier_objects_until_close():
    freezer = GarbageCollectorFreezer()
    references = []
    for _ in range(2):
        cycle = ReferenceCycle()
        references.append(weakref.ref(cycle))
        freezer.freeze_new_objects()
    del cycle
    gc.collect()
    assert [reference() is None for reference in references] == [False, True]
    freezer.close()
    gc.collect()
    assert references[0]() is None
