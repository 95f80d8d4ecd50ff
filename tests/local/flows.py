"""The two examples of flows, on a deployed stack. Each prints what an operator would see, and says how it ended."""

from harness.emulator import Stack
from harness.processes import wait_for


def show(stack: Stack, *words: str) -> None:
    print(f"\n$ jobs {' '.join(words)}\n{stack.jobs(*words).rstrip()}", flush=True)


def run_import(stack: Stack) -> list[str]:
    """Gives the summaries that were mailed."""
    rows = [f"product-{n},{n}" for n in range(496)] + ["down,1", "slow,1", "bug,1", "no comma"]
    stack.send("import", {"name": "stock", "list": "\n".join(rows)})
    wait_for("the rows", lambda: any(batch["completed"] for batch in stack.rows("batch", "list")), 60, 0.2)
    show(stack, "batch", "list")
    wait_for("the last row", lambda: stack.rows("batch", "show", "stock")[0]["finished"], 120, 0.5)
    show(stack, "batch", "show", "stock")
    return [line["text"] for line in stack.wait_for_logs(job="send_summary", message="mailed")]


def run_order(stack: Stack) -> list[str]:
    """Gives the calls that the shop got."""
    for _ in range(2):
        stack.send("fulfil", {"order": 7, "cents": 2500}, "--id", "order-7")
    stack.wait_for_logs(id="order-7", outcome="postponed")
    show(stack, "show", "order-7")
    show(stack, "signal", "order-7", "confirmed")
    stack.wait_for_logs(id="order-7", outcome="completed")
    return [line["message"] for line in stack.logs(id="order-7") if "outcome" not in line]
