import pytest

from reflectrec.training.schedule import Schedule


def test_exponential_final_phase_continues_validation_phase():
    validation, final = Schedule(120, 32, 1e-3, "exponential").split_phases()
    assert validation.epochs + final.epochs == 120
    expected = 1e-3 * 0.96 ** (validation.epochs + 10)
    assert final.compute_learning_rate(10.5 / final.epochs) == pytest.approx(expected)
