"""Which command lines are Sidekiq's, and what they say."""

import os
from types import SimpleNamespace

import pytest

from sidecar.sidekiq.command_line import is_sidekiq, launches, title_of
from sidecar.sidekiq.timeout import flags_of, timeout_of, timeouts_in


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["ruby", "/usr/bin/bundle", "exec", "sidekiq"], True),
        (["/usr/local/bundle/bin/sidekiq -q a"], True),
        (["/usr/bin/ruby3.1", "-Ilib", "bin/sidekiq"], True),
        (["sidekiq 8.1.7 shop [0 of 5 busy]", "", ""], True),
        (["sh", "-c", "bundle exec sidekiq"], False),
        (["ruby", "bin/rake", "sidekiq"], False),
        (["ruby", "/usr/bin/sidekiqmon"], False),
    ],
)
def test_only_sidekiq_itself_is_a_worker(command, expected):
    assert is_sidekiq(command) is expected


def test_flags_and_titles_are_read():
    assert launches(
        ["exec", "sidekiq", "-q", "a,2", "--queue=b", "-t8", ";", "sidekiq", "-t", "$T", "-C", "c.yml"]
    ) == [(("a", "b"), 8, None, None, (2, 0), False), ((), None, "c.yml", None, (), True)]
    assert title_of(["sidekiq 6.4.1  [1 of 10 busy] stopping"]) == (1, 10, True)


def test_only_sidekiqs_own_timeout_is_read_from_its_config_file():
    config = ":timeout: 30\n:redis:\n  :timeout: 1\nproduction:\n  :redis:\n    timeout: 2\n  :timeout: 40\n"
    assert timeouts_in(config) == ["30", "40"]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("bundle exec sidekiq -t 120", 120),
        ("bundle exec sidekiq", 25),
        ("bundle exec sidekiq -t $TIMEOUT", None),
        ("sidekiq -t 8 & sidekiq -t ${TIMEOUT:-60}", None),
    ],
)
def test_a_timeout_that_only_the_shell_knows_is_unknown_and_not_the_default(script, expected):
    shell = SimpleNamespace(command=["sh", "-c", script])
    process = SimpleNamespace(
        pid=os.getpid(), command=["sidekiq 8.1.7 shop [0 of 5 busy]"], ancestors=lambda: [shell]
    )
    assert timeout_of(process, flags_of(process, ())) == expected


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("development:\n  :timeout: 1\nproduction:\n  :concurrency: 3\n", 25),
        ("production:\n  :timeout: 40\n", 40),
        ("development:\n  :timeout: 1\n:timeout: 8\n", 8),
        ("timeout: 8\n", 8),
    ],
)
def test_the_default_timeout_counts_unless_the_top_of_the_config_file_replaces_it(tmp_path, config, expected):
    (path := tmp_path / "sidekiq.yml").write_text(config)
    [flags] = launches(["sidekiq", "-C", str(path)])
    assert timeout_of(SimpleNamespace(pid=os.getpid()), flags) == expected
