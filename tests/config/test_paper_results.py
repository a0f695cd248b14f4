import statistics

import pytest

from ssl_da import load_config
from ssl_da.config.loading import get_builtin_configs, list_builtin_variants
from ssl_da.config.paper_results import load_paper_results
from ssl_da.data.benchmarks import get_benchmark

CONFIGS_WITHOUT_RESULTS = ("default", "digits_dg", "pretext_pretrain")


@pytest.mark.parametrize("config_name", get_builtin_configs())
def test_paper_results_have_valid_variants_tasks_and_means(config_name):
    paper_results = load_paper_results(config_name)
    if config_name in CONFIGS_WITHOUT_RESULTS:
        assert not paper_results
        return
    assert paper_results
    benchmark = get_benchmark(load_config(config_name).data.benchmark)
    tasks = [task.name for task in benchmark.list_tasks()]
    columns = {*tasks, "mean"}
    for variant, accuracies in paper_results.items():
        assert variant in list_builtin_variants(config_name)
        assert accuracies.keys() <= columns
        if accuracies.keys() == columns:
            mean = statistics.mean(accuracies[task] for task in tasks)
            assert mean == pytest.approx(accuracies["mean"], abs=0.35), variant
