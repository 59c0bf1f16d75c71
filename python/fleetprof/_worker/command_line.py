"""A command line that is fit to store. Profiles are shared more widely than the secrets that jobs are started with."""

from __future__ import annotations

import re
from collections.abc import Sequence

MASK = "***"
_MAX_ARGUMENTS = 128
_MAX_ARGUMENT_LENGTH = 256

# A name is a secret's if one of its words is in the first set, or ends as in the second. So `hf_token` and
# `PGPASSWORD` are, and `tokenizer` and `max_tokens` are not.
_SECRET_WORDS = {"auth", "authorization", "bearer", "cookie", "creds", "dsn", "key", "keys", "pass", "pat", "pw", "pwd"}
_SECRET_WORDS |= {"sas", "sig", "signature", "webhook"}
_SECRET_ENDINGS = (
    *("token", "secret", "secrets", "password", "passwd", "passphrase", "credential", "credentials"),
    *("apikey", "accesskey", "authkey", "privatekey", "secretkey"),
)

# These are compiled on first use, which only a worker comes to.
_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
# An option or a setting whose value is the next argument.
_NAME = r"[-+\w.]+"
# A name with its value in the same argument: `name=`, `name:` or `"name": `.
_ASSIGNMENT = r"""(?<![-\w.])([-\w.]+)[\\"']*\s*[=:]"""
_URL_LOGIN = r"(?<=://)(?:(?!://)\S)*(?=@)"
# The forms of some well-known tokens, which are masked under any name.
_TOKEN = r"(?<![A-Za-z0-9])(?:hf_|sk-|gh[opsu]_|github_pat_|glpat-|xox[abp]-|AKIA|ASIA|AIza|eyJ)[-\w.]{16,}"


def without_secrets(arguments: Sequence[object]) -> list[str]:
    shown = []
    follows_secret_name = False
    for argument in map(str, arguments[:_MAX_ARGUMENTS]):
        is_secret = follows_secret_name and not argument.startswith("--")
        masked = MASK if is_secret else _mask_within(argument)
        shown.append(_bounded(masked))
        is_name = re.fullmatch(_NAME, argument) is not None and not argument.endswith(".py")
        follows_secret_name = is_name and not is_secret and _names_secret(argument)
    if len(arguments) > _MAX_ARGUMENTS:
        shown.append("...")
    return shown


def _mask_within(argument: str) -> str:
    """Where a secret's value ends cannot be known, so all that follows its name goes."""
    argument = re.sub(_URL_LOGIN, MASK, argument)
    argument = re.sub(_TOKEN, MASK, argument)
    # An argument may itself be a command line, with options.
    for name in re.finditer(rf"{_ASSIGNMENT}|(?<!\S)(-[-\w.]+)\s", argument):
        if _names_secret(name[1] or name[2]):
            return argument[: name.end()] + MASK
    return argument


def _names_secret(name: str) -> bool:
    words = [word.lower() for word in re.findall(_WORD, name)]
    return any(word in _SECRET_WORDS or word.endswith(_SECRET_ENDINGS) for word in words)


def _bounded(argument: str) -> str:
    if len(argument) > _MAX_ARGUMENT_LENGTH:
        argument = argument[:_MAX_ARGUMENT_LENGTH] + "..."
    # An argument need not be valid UTF-8, and a frame must be.
    return argument.encode(errors="replace").decode()
