from reflectrec_transitions import Transitions

from reflectrec.testing import ModelContract


class TestTransitions(ModelContract):
    model = Transitions()
    beats_baseline = False  # the contract's events are in random order
