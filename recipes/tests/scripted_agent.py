"""An agent whose model follows a script. end2end/recipes.spec.ts runs it against a gate.

Prints what the tool got and what the model was told, as JSON.
"""

import argparse
import asyncio
import json
import logging
from typing import Any

from countersign_client import Gate

ran: list[str] = []


def refund(customer: str, amount: int, currency: str = "EUR") -> str:
    """Pays a customer back."""
    ran.append(f"{customer} {amount!r} {currency}")
    if customer == "cus_closed":
        raise RuntimeError("the account is closed")
    return f"Refunded {amount}"


# Each framework is imported where it is used, because either takes seconds to load.
def run_langchain(script: list[str], *, resume: bool, use_async: bool) -> list[str]:
    from langchain.agents import create_agent
    from langchain.agents.middleware import ToolRetryMiddleware
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.runnables import RunnableConfig
    from langgraph.checkpoint.memory import InMemorySaver

    from countersign_langchain import CountersignMiddleware

    class ScriptedModel(GenericFakeChatModel):
        def bind_tools(self, *_: Any, **__: Any) -> "ScriptedModel":
            return self

    calls = [{"name": "refund", "args": json.loads(text), "id": "call_0"} for text in script]
    replies = [AIMessage("", tool_calls=[call]) for call in calls]
    replies += [AIMessage("Done"), AIMessage("Done")]
    # With no retries, the first only turns a tool's exception into a message.
    middleware: list[Any] = [ToolRetryMiddleware(max_retries=0), CountersignMiddleware(Gate())]
    model = ScriptedModel(messages=iter(replies))
    saver = InMemorySaver() if resume else None
    agent = create_agent(model, [refund], middleware=middleware, checkpointer=saver)

    def run(start: Any, config: RunnableConfig) -> list[str]:
        end = (
            asyncio.run(agent.ainvoke(start, config)) if use_async else agent.invoke(start, config)
        )
        return [message.text for message in end["messages"] if isinstance(message, ToolMessage)]

    thread: RunnableConfig = {"configurable": {"thread_id": "ticket-7"}}
    told = run({"messages": ["Settle the ticket"]}, thread)
    if resume:
        before_tool = next(s for s in agent.get_state_history(thread) if s.next == ("tools",))
        told += run(None, before_tool.config)
    return told


async def run_openai_agents(script: list[str], *, resume: bool) -> list[str]:
    from agents import Agent, RunConfig, Runner, RunState, function_tool, set_tracing_disabled
    from agents.items import ToolCallOutputItem
    from agents.testing import ScriptedModel, assistant_message, function_call

    from countersign_openai_agents import countersigned

    set_tracing_disabled(True)
    tool = countersigned(function_tool(refund, needs_approval=resume), Gate())
    told: list[str] = []
    # The SDK refuses a reused id within a run, so each call gets a run of its own.
    for number, text in enumerate(script):
        done = [assistant_message("Done")]
        model = ScriptedModel([[function_call("refund", text, call_id="call_0")], done, done])
        agent = Agent(name="Support", model=model, tools=[tool])
        config = RunConfig(group_id=f"ticket-7-{number}")
        results = [await Runner.run(agent, "Settle the ticket", run_config=config)]
        if resume:
            paused = results.pop().to_state()
            paused.approve(paused.get_interruptions()[0])
            saved = paused.to_string()
            for _ in range(2):
                state = await RunState.from_string(agent, saved)
                results.append(await Runner.run(agent, state, run_config=config))
        items = [item for result in results for item in result.new_items]
        told += [item.output for item in items if isinstance(item, ToolCallOutputItem)]
    return told


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=["langchain", "langchain-async", "openai-agents"])
    parser.add_argument("script", nargs="+", help="the arguments of each call, all with one id")
    parser.add_argument("--resume", action="store_true", help="go over the last call again")
    options = parser.parse_args()
    # The spec finds the actions' ids in httpx's log.
    logging.basicConfig(level=logging.INFO)

    if options.framework == "openai-agents":
        told = asyncio.run(run_openai_agents(options.script, resume=options.resume))
    else:
        use_async = options.framework == "langchain-async"
        told = run_langchain(options.script, resume=options.resume, use_async=use_async)
    print(json.dumps({"ran": ran, "told": told}))


if __name__ == "__main__":
    main()
