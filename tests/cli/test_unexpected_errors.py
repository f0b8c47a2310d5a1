"""How the command line reports an exception that is not one of the package's."""

from typer.testing import CliRunner

from reflectrec.cli.app import app


def test_eof_error_is_not_reported_as_abort(monkeypatch):
    def raise_eof_error(*_):
        raise EOFError("Ran out of input")

    monkeypatch.setattr("reflectrec.recommender.loading.read_model", raise_eof_error)
    result = CliRunner().invoke(app, ["info", "model.rrec"])
    assert "Aborted" not in result.output
    assert "Ran out of input" in str(result.exception)
    assert isinstance(result.exception.__cause__, EOFError)
