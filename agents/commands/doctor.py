"""``doctor``: what is and is not ready on this machine."""

from dataclasses import asdict

from store.commands.options import Db, Json
from store.commands.output import console, plain, print_json, table


def doctor(db: Db = None, as_json: Json = False) -> None:
    """Show devices, keys, cached models and data, the sandbox and the database, with the fix for each gap."""
    from agents.experiments.doctor import check_everything

    findings = check_everything(db)
    if as_json:
        print_json([asdict(finding) for finding in findings])
        return
    listed = table("", "Ready", "Detail")
    listed.columns[0].no_wrap = listed.columns[1].no_wrap = True
    for finding in findings:
        detail = plain(finding.detail)
        if finding.fix:
            detail.append_text(plain(f"\n{finding.fix}", "yellow"))
        listed.add_row(
            plain(finding.subject), plain("yes", "green") if finding.ready else plain("no", "yellow"), detail
        )
    console().print(listed)
