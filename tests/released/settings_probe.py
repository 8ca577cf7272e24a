"""A script for either install's interpreter: what would these commands take their settings to be?

It reads a list of [arguments, variables], and prints a list of answers. Each command is stopped as soon as
it has its settings, so none of them runs.
"""

import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO

from pydantic import SecretStr
from pydantic_core import to_jsonable_python
from pydantic_settings import BaseSettings

from headroom.cli import main

_read_settings = BaseSettings.__init__


class Stopped(BaseException):
    pass


def stop_once_read(settings, **given):
    BaseSettings.__init__ = _read_settings  # One command's settings may be checked by making another's.
    try:
        _read_settings(settings, **given)
    finally:
        BaseSettings.__init__ = stop_once_read
    prefix, found = settings.model_config["env_prefix"], {}
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        value = value.get_secret_value() if isinstance(value, SecretStr) else value
        found[str(field.validation_alias or prefix + name).upper()] = {
            "flag": "--" + name.rstrip("_").replace("_", "-"),
            "value": to_jsonable_python(value, fallback=repr),
        }
    raise Stopped(found)


def stop_before_acting(event, _):
    if event in ("socket.connect", "socket.getaddrinfo", "subprocess.Popen"):
        raise Stopped({})


def answer(arguments, variables):
    """With `settings` by variable, unless the command ended first, and its `output`."""
    sys.argv, found = ["headroom", *arguments], {}
    os.environ.update(variables)
    with redirect_stdout(output := StringIO()), redirect_stderr(output):
        try:
            main()
        except Stopped as stopped:
            [found] = stopped.args
        except SystemExit:
            pass
    for name in variables:
        del os.environ[name]
    return {"settings": found, "output": output.getvalue()}


if __name__ == "__main__":
    BaseSettings.__init__ = stop_once_read
    sys.addaudithook(stop_before_acting)
    print(json.dumps([answer(*each) for each in json.load(sys.stdin)]))
