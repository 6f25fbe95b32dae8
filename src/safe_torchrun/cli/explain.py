"""`safe-launch explain`: the root cause in saved logs."""

import json
import shlex
import sys
import zlib
from collections.abc import Sequence

from safe_torchrun.diagnose.catalogue import Signature, lookup
from safe_torchrun.diagnose.ledger import Ledger
from safe_torchrun.diagnose.root_cause import root_cause
from safe_torchrun.diagnose.saved_log import read_log
from safe_torchrun.records.errors import UsageError
from safe_torchrun.records.fallbacks import FALLBACKS, Fallback
from safe_torchrun.records.finding import Finding

Evidence = tuple[str, Finding]  # with the name of its file


def explain(paths: Sequence[str], as_json: bool) -> int:
    clues: set[str] = set()  # shared, since a job's standard output and error are often two files
    ledgers = [(path, _read(path, clues)) for path in paths]
    findings = [(path, finding) for path, ledger in ledgers for finding in ledger.findings()]
    unknown = [
        (path, Finding("unknown", ledger.first_error)) for path, ledger in ledgers if ledger.first_error
    ]
    evidence = root_cause(findings) or next(iter(unknown), None)
    signature = lookup(evidence[1].signature if evidence else "unknown")
    if as_json:
        print(json.dumps(_record(signature, evidence, findings), indent=2))
    else:
        _print(_text(signature, evidence))
    return 0


def _read(path: str, clues: set[str]) -> Ledger:
    ledger = Ledger()
    ledger.clues = clues
    try:
        if path == "-":
            with open(0, "rb", closefd=False) as file:
                read_log(file, ledger)
        else:
            with open(path, "rb") as file:
                read_log(file, ledger)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(f"cannot read {_printable(path)}: {reason}") from error
    return ledger


def _advised(signature: Signature) -> list[Fallback]:
    return [FALLBACKS[name] for name in signature.remedies if FALLBACKS[name].variables]


def _record(signature: Signature, evidence: Evidence | None, findings: list[Evidence]) -> dict[str, object]:
    advised = _advised(signature)
    return {
        "area": signature.area,
        "fallback": signature.fallback,
        "signature": signature.name,
        "role": signature.role,
        "cause": signature.cause,
        "fix": signature.fix,
        "evidence": evidence[1].line if evidence else None,
        "file": evidence[0] if evidence else None,
        "remedies": signature.remedies,
        "variables": dict(advised[0].variables) if advised else {},
        "findings": [
            {"file": path, "signature": finding.signature, "line": finding.line} for path, finding in findings
        ],
    }


def _text(signature: Signature, evidence: Evidence | None) -> list[str]:
    if evidence is None:
        return ["Cause (unknown): These logs show no error.", f"Fix: {signature.fix}"]
    path, finding = evidence
    lines = [
        f"Cause ({signature.area}): {signature.cause}",
        f"Evidence, from {'standard input' if path == '-' else path}:",
        f"    {finding.line}",
        f"Fix: {signature.fix}",
    ]
    for number, fallback in enumerate(_advised(signature)):
        lead = "If that fails too" if number else "Until then"
        lines.append(f"{lead}, run every node with {fallback.effect} (cost: {fallback.cost}):")
        lines += [f"    export {name}={shlex.quote(value)}" for name, value in fallback.variables.items()]
    return lines


def _print(lines: list[str]) -> None:
    encoding = sys.stdout.encoding or "ascii"
    for line in lines:
        print(_printable(line).encode(encoding, "backslashreplace").decode(encoding))


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)
