import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rag_tools.errors import KnowledgeError
from rag_tools.knowledge.indexing.directory_scan import scan_directory


def create_files(root, *names, **contents):
    for name, content in (dict.fromkeys(names, "text") | contents).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


def test_scan_lists_relative_paths_with_stat_signatures(tmp_path):
    files = scan_directory(create_files(tmp_path, "a.md", "deep/er/b c.md")).files
    stat = (tmp_path / "a.md").stat()
    assert list(files) == ["a.md", "deep/er/b c.md"]
    assert files["a.md"] == (str(tmp_path / "a.md"), 4, stat.st_mtime_ns, stat.st_ctime_ns)


@pytest.mark.parametrize("name", ["missing", "a.md"])
def test_scan_rejects_path_that_is_not_a_directory(tmp_path, name):
    with pytest.raises(KnowledgeError, match=f"{name}.*mounted"):
        scan_directory(create_files(tmp_path, "a.md") / name)


def test_hidden_lock_and_special_files_are_excluded(tmp_path):
    root = create_files(tmp_path / ".hidden-root", ".env", ".git/config", "~$report.docx", "report.docx")
    os.mkfifo(root / "pipe.txt")
    scan = scan_directory(root)
    assert list(scan.files) == ["report.docx"]
    assert scan.excluded == {
        ".env": "hidden",
        ".git/": "hidden",
        "pipe.txt": "not a regular file",
        "~$report.docx": "an Office lock file",
    }


@pytest.mark.parametrize(
    "name",
    [
        *("id_rsa", "id_ed25519.pub", "server.PEM", "tls.key", "prod.env", "terraform.tfstate.backup", "credentials"),
        *("aws-credentials.csv", "secrets.yaml", "secrets.prod.toml", "Passwords.txt", "openai_api_key.txt"),
        *("client_secret_12.json", "service-account.json", "token.json", "admin_accessKeys.csv", "kubeconfig"),
        *("Team passwords.xlsx", "secrets/prod.yaml", "deploy/secrets/db/root"),
    ],
)
def test_secret_files_are_excluded(tmp_path, name):
    assert "key or credentials" in scan_directory(create_files(tmp_path, name)).excluded[name]


def test_documentation_about_secrets_is_included(tmp_path):
    names = ["credentials.md", "password-policy.txt", "api-keys.html", "secrets/rotation.md", "keys.csv", "monkey.txt"]
    assert set(scan_directory(create_files(tmp_path, *names)).files) == set(names)


def test_index_directories_are_excluded(tmp_path):
    create_files(tmp_path, "a.md", "mine/notes.json", "other/index.sqlite3", "other/a.json", "chroma/chroma.sqlite3")
    scan = scan_directory(tmp_path, index_directories=[tmp_path / "mine"])
    assert list(scan.files) == ["a.md"]
    assert scan.excluded == dict.fromkeys(["mine/", "other/", "chroma/"], "an index")


def test_gitignore_outside_directory_is_not_applied(tmp_path):
    create_files(tmp_path, "docs/a.md", "docs/sub/b.md", **{".gitignore": "*", "docs/sub/.gitignore": "b.md"})
    scan = scan_directory(tmp_path / "docs")
    assert list(scan.files) == ["a.md"]
    assert scan.excluded["sub/b.md"] == "ignored by sub/.gitignore"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_gitignore_with_malformed_lines_is_applied(tmp_path, encoding):
    (create_files(tmp_path, "a.md", "é.md") / ".gitignore").write_bytes(
        "é.md\r\n!\r\nbuild\\\r\n[z-a]\r\n".encode(encoding)
    )
    assert list(scan_directory(tmp_path).files) == ["a.md"]


TREE = ["a.md", "b.txt", "d/a.md", "d/b.txt", "d/e/a.md", "d/e/b.txt", "d/d/a.md", "e/a.md"]
PATTERNS = ["*", "*.md", "/a.md", "a.md", "d", "d/", "/e/", "e", "d/*", "d/**", "**/e/b.txt", "d/e/", "*/", "e/**/"]
PATTERNS += ["**", "/*", "**/*", "*/a.md", "d/*/", "d/**/a.md", "[ab].m? ", "# a.md", ""]
rules = st.lists(st.tuples(st.sampled_from(["", "!"]), st.sampled_from(PATTERNS)).map("".join), max_size=4)


@given(rules, rules)
def test_ignored_files_match_git(top, nested):
    with tempfile.TemporaryDirectory() as directory:
        create_files(Path(directory), *TREE, **{".gitignore": "\n".join(top), "d/.gitignore": "\n".join(nested)})
        subprocess.run(["git", "init", "-q", "--template="], cwd=directory, check=True)
        command = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
        tracked_paths = subprocess.run(
            command, cwd=directory, check=True, capture_output=True, text=True
        ).stdout.split()
        assert set(scan_directory(Path(directory)).files) == set(tracked_paths) & set(TREE)


def test_link_is_followed_only_to_accepted_file(tmp_path):
    create_files(
        tmp_path, "docs-private/a.md", "docs/sub/a.md", "docs/.env", "docs/no.md", **{"docs/.gitignore": "no.md"}
    )
    root = tmp_path / "docs"
    links = {
        "out.md": "../docs-private/a.md",
        "out": "../docs-private",
        "env.md": ".env",
        "ignored.md": "no.md",
        "loop": ".",
        "self.md": "self.md",
        "broken.md": "nothing.md",
    }
    for name, target in (links | {"good.md": "sub/a.md"}).items():
        (root / name).symlink_to(target)
    (tmp_path / "shortcut").symlink_to(root)
    scan = scan_directory(tmp_path / "shortcut")
    assert set(scan.files) == {"sub/a.md", "good.md"}
    assert scan.excluded.keys() >= links.keys()
    assert scan.excluded["out.md"] == scan.excluded["out"] == "a link to a path outside the directory"


def test_files_under_unlistable_subdirectory_are_inaccessible(tmp_path, monkeypatch):
    create_files(tmp_path, "a.md", "locked/b.md")
    scandir = os.scandir

    def deny_locked_directory(path):  # Permissions would not stop root, which tests may run as.
        if path.endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", deny_locked_directory)
    scan = scan_directory(tmp_path)
    assert list(scan.files) == ["a.md"]
    assert scan.inaccessible["locked/"].endswith(": Permission denied")
    assert scan.is_inaccessible("locked/deep/b.md")
    assert not scan.is_inaccessible("locked.md")


def test_non_utf8_name_is_escaped_and_can_be_opened(tmp_path):
    files = scan_directory(create_files(tmp_path, os.fsdecode(b"caf\xe9.md"))).files
    assert Path(files["caf\\xe9.md"].path).read_text() == "text"
