"""Recognizes key and credentials files by name, so that a sync never indexes them."""

import re

_KEY_EXTENSION = r"\.(pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|gpg|ovpn|env|tfvars|tfstate)"
_BACKUP_SUFFIX = r"(\.(json|txt|bak|backup|old))?"
_SECRET_WORD = (
    r"(credential|password|kubeconfig|secret|(api|access|private|secret)[-_ ]?key|(access|api|auth)[-_ ]?token)"
)
# An optional environment and an optional data format. "credentials.md" is documentation, so it does not match.
_CONFIG_SUFFIX = (
    r"(\.(dev|local|prod|production|staging))?(\.(json|ya?ml|toml|ini|cfg|conf|properties|xml|csv|txt|xlsx))?"
)
_SECRET_FILE_NAME = re.compile(
    rf".*{_KEY_EXTENSION}{_BACKUP_SUFFIX}"
    rf"|(.*[-_. ])?{_SECRET_WORD}s?{_CONFIG_SUFFIX}"
    r"|(client[-_]secret|service[-_]?account).*\.json"
    r"|id_(rsa|dsa|ecdsa|ed25519).*"
    r"|token(\.(json|txt))?|auth\.json|_netrc|htpasswd",
    re.IGNORECASE,
)
# Docker and Kubernetes keep secrets in such a directory, in files with arbitrary names.
_SECRETS_DIRECTORY = re.compile(r"(^|/)(secrets|credentials)/", re.IGNORECASE)
_CONFIG_FILE_NAME = re.compile(rf"[^.]*{_CONFIG_SUFFIX}", re.IGNORECASE)


def is_secret_file(relative_path: str) -> bool:
    """Return whether the file at a relative POSIX path is named like a key or credentials file."""
    name = relative_path.rpartition("/")[2]
    if _SECRET_FILE_NAME.fullmatch(name):
        return True
    return bool(_SECRETS_DIRECTORY.search(relative_path) and _CONFIG_FILE_NAME.fullmatch(name))
