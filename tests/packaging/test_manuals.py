# SPDX-License-Identifier: Apache-2.0
"""Every command, option and setting that the programs take is in their help and their manuals."""

import functools
import os
import pty
import re
import select
import subprocess

import pytest

from harness.programs import BIN, BUILD, CHECKOUT, run

pytestmark = pytest.mark.host_only("it does not depend on the kernel")

COMPLETION = CHECKOUT / "tools/packaging/completion"
PROGRAMS = sorted(program.name for program in BIN.glob("tenant*"))
FLAG = r"(?<![\w-])--?[a-z][a-z-]*"


def sources(*patterns):
    return "".join(file.read_text() for pattern in patterns for file in CHECKOUT.glob(pattern))


@functools.cache
def help_of(program, *verb):
    result = run(BIN / program, *verb, "--help")
    assert not result.stderr
    return result.stdout


@functools.cache
def manual(page):
    env = {"PATH": "/usr/bin:/bin", "MANWIDTH": "1000", "LC_ALL": "C"}
    result = run("man", "--warnings", "--local-file", BUILD / "man" / page, env=env)
    assert not result.stderr
    return result.stdout


def entries_of(page):
    """The first line of each item in a list, which names what the item describes."""
    return re.findall(r"^ {7}o (\S.*)\n {8,}\S", manual(page), re.MULTILINE)


def terms_of(page):
    return {term for entry in entries_of(page) for term in re.findall(r"[\w-]+", entry)}


def verbs():
    found = re.findall(r'^\t\{ "(\w+)", ', sources("tools/tenantctl/main.c"), re.MULTILINE)
    assert {"status", "doctor", "takeover"} <= set(found)
    return found


def settings():
    return re.findall(r"= \{ FIELD\((\w+)\)", sources("daemon/proto/config.c"))


def flags_of(verb):
    return set(re.findall(FLAG, help_of("tenantctl", verb).partition("\nExample")[0])) - {"--help"}


@pytest.fixture(scope="module")
def mount_options():
    """Each word in the parser's source that the mount helper does not call unknown."""

    def takes(option):
        refusal = run(BIN / "tenantfs", "-f", "/", "-o", option, check=False).stderr
        return "unknown option" not in refusal

    words = set(re.findall(r'"([a-z_]+)"', sources("daemon/proto/options.c")))
    keys = {word for word in words if takes(f"{word}=1")}
    flags = {word for word in words - keys if takes(word)}
    assert {"lowerdir", "ceph_fs", "context"} <= keys and {"ro", "allow_other"} <= flags
    return keys, flags


def bash_offers(line, **variables):
    """What Tab offers at the end of the line, whose last word starts after any = or :."""
    script = '. "$1"; COMP_LINE=$2 COMP_POINT=${#2}; _tenantfs "" "$3"; echo "${COMPREPLY[@]}"'
    words = COMPLETION / "bash.sh", line, re.split("[ =:]", line)[-1]
    env = os.environ | {"PATH": f"{BIN}:/usr/bin:/bin"} | variables
    result = run("bash", "-c", script, "bash", *words, env=env)
    assert not result.stderr
    return set(result.stdout.split())


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_has_help_with_an_example_and_is_in_a_manual(program):
    assert help_of(program).startswith("usage: ")
    assert re.search(r"^Examples?:\n +(\S+ )*tenant", help_of(program), re.MULTILINE)
    names = "".join(manual(page.name).partition("SYNOPSIS")[0] for page in BUILD.glob("man/*.8"))
    assert re.search(rf"{program}(,| - )", names)


@pytest.mark.parametrize("verb", verbs())
def test_a_verb_has_its_own_help_an_entry_and_completion(verb):
    text = help_of("tenantctl", verb)
    assert text.startswith(f"usage: tenantctl {verb} ")
    assert re.search(rf"^Examples?:\n +(\S+ )*tenantctl {verb}\b", text, re.MULTILINE)
    assert f"\n  {verb} " in help_of("tenantctl")
    entries = [entry for entry in entries_of("tenantctl.8") if entry.split()[0] == verb]
    assert entries and flags_of(verb) <= set(re.findall(FLAG, " ".join(entries)))
    assert verb in bash_offers(f"tenantctl {verb[0]}")
    assert flags_of(verb) <= bash_offers(f"tenantctl {verb} -")


def test_each_long_option_of_tenantctl_is_in_the_help_of_a_verb():
    text = sources("tools/tenantctl/*.c", "tools/images/*.c")
    real = {f"--{name}" for name in re.findall(r'"([a-z-]+)",\s+\w+_argument', text)}
    real |= set(re.findall(r'strcmp\([^"\n]*"(--[a-z-]+)"', text))
    assert {"--json", "--repair"} <= real
    assert real - {"--help", "--version"} <= {flag for verb in verbs() for flag in flags_of(verb)}


def test_each_mount_option_is_in_the_manual(mount_options):
    keys, flags = mount_options
    assert not (keys | flags) - terms_of("tenantfs.8")


def test_each_mount_option_of_our_own_is_in_the_help_and_completed(mount_options):
    generic = {"context", "fscontext", "defcontext", "rootcontext", "fsync"}
    assert not {f"{key}=" for key in mount_options[0] - generic} - bash_offers("tenantfs /m -o ")


def test_each_flag_of_the_mount_helper_is_in_the_manual_and_completed():
    letters = re.search(r'getopt_long\(argc, argv, "(.*?)"', sources("tools/tenantfs/main.c"))[1]
    flags = {f"-{letter}" for letter in letters if letter not in ":h"}
    assert flags <= terms_of("tenantfs.8") and flags <= bash_offers("tenantfs -")


def test_the_manuals_name_no_option_command_or_setting_that_is_gone(mount_options):
    def names(page, section):
        text = (CHECKOUT / f"docs/reference/{page}.md").read_text()
        (body,) = re.findall(section, text, re.DOTALL)
        return set(re.findall(r"(?:\*\*|, )`(\w+)[ =`]", "".join(re.findall(r"- \*\*.*", body))))

    options = names("tenantfs.8", "## MOUNT OPTIONS.*## ENVIRONMENT")
    assert options == mount_options[0] | mount_options[1]
    assert names("tenantctl.8", "## REPORTS.*") == set(verbs())
    assert names("tenantfs.conf.5", "## LIMITS.*") == set(settings())


def test_each_setting_is_in_the_manual_and_each_limit_is_completed():
    keys = settings()
    assert len(keys) >= 20 and not set(keys) - terms_of("tenantfs.conf.5")
    limits = keys[: keys.index("cache_dir")]
    assert bash_offers("tenantctl set acme ") == {f"{key}=" for key in limits}
    assert all(key in help_of("tenantctl", "set") for key in limits)


def test_bash_completes_tenants_values_and_directories(scratch):
    (scratch / "zebra.conf").touch()
    (scratch / "zone").mkdir()
    for line, offer in [
        ("tenantctl stop z", "zebra"),
        ("tenantctl check -o tenant=z", "zebra"),
        ("tenantfs /m -o ro,upperd", "ro,upperdir="),
        ("tenantfs /m -o tenant=a,consistency=c", "close-to-open"),
        (f"tenantfs /m -o lowerdir=/a:{scratch}/z", f"{scratch}/zone/"),
    ]:
        assert bash_offers(line, TENANTFS_CONFIG_DIR=str(scratch)) == {offer}
    assert not bash_offers("tenantctl flatten z", TENANTFS_CONFIG_DIR=str(scratch))


@pytest.mark.parametrize(
    "typed, completed",
    [
        ("tenantctl doc", "tenantctl doctor "),
        ("tenantctl check --rep", "tenantctl check --repair "),
        ("tenantfs /m -o ro,cow=b", "tenantfs /m -o ro,cow=block"),
    ],
    ids=["verb", "flag", "option"],
)
def test_zsh_completes_too(scratch, typed, completed):
    function = (COMPLETION / "zsh.in").read_text()
    (scratch / "_tenantfs").write_text(
        function.replace("@BASH_COMPLETION@", f"{COMPLETION}/bash.sh")
    )
    (scratch / ".zshrc").write_text(
        f"fpath=({scratch} ${{(M)fpath:#*/Completion(|/Base|/Unix|/Zsh)}})\n"
        "autoload compinit; compinit -u -D; PS1=ready:\n"
        "finish() { print -rn -- $BUFFER >$ZDOTDIR/line; exit }\n"
        "zle -N finish; bindkey '^T' finish\n"
    )
    env = os.environ | {"PATH": f"{BIN}:/usr/bin:/bin", "ZDOTDIR": str(scratch), "TERM": "vt100"}
    ours, theirs = pty.openpty()
    command = "setsid", "--ctty", "zsh", "--no-globalrcs", "-i"
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env) as shell:
        try:
            shown = b""
            while b"ready:" not in shown:
                assert select.select([ours], [], [], 60)[0], shown
                shown += os.read(ours, 4096)
            os.write(ours, f"{typed}\t\x14".encode())
            shell.wait(60)
        finally:
            shell.kill()
            os.close(ours)
            os.close(theirs)
    assert (scratch / "line").read_text() == completed
