"""``trust``: agree to what the settings file of the working folder does."""

from store import InputError
from store.commands.output import console, plain


def trust() -> None:
    """Allow what this folder's thinkfirst.toml does with your keys and the bundled models. Read it first."""
    from agents.models.presets import CONFIG_NAME, Presets, agree, config_path, records_folder

    path = config_path()
    if path is None:
        raise InputError(f"There is no {CONFIG_NAME} in this folder, so there is nothing to trust.")
    risks = [risk for listed in Presets().awaiting_trust.values() for risk in listed]
    for risk in dict.fromkeys(risks):
        agree(path, risk)
        console().print(plain(f"{path} may now {risk}."), soft_wrap=True)
    closing = f"To take that back, delete {records_folder()}." if risks else f"Nothing in {path} waits for your word."
    console().print(plain(closing), soft_wrap=True)
