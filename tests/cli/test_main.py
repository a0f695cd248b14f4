from helpers import run_python


def test_configs_command_does_not_import_jax():
    script = (
        "import sys; from ssl_da import cli; cli.main(['configs']); print('jax' in sys.modules)"
    )
    assert run_python("-c", script).stdout.split()[-1] == "False"


def test_module_entry_point_prints_help():
    assert "predict" in run_python("-m", "ssl_da", "--help").stdout
