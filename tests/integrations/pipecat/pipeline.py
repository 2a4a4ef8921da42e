"""A real text-only pipeline around Pipecat's OpenAI service."""

import asyncio
from contextlib import asynccontextmanager

from pipecat.frames.frames import LLMMessagesAppendFrame, LLMTextFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair, LLMUserAggregatorParams
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.turns.user_turn_strategies import ExternalUserTurnStrategies
from pipecat.workers.runner import WorkerRunner

TIMEOUT_SECONDS = 30


class Recorder(FrameProcessor):
    def __init__(self):
        super().__init__()
        self.frames = []

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        self.frames.append(frame)
        await self.push_frame(frame, direction)

    def get_frames(self, frame_type):
        return [frame for frame in self.frames if isinstance(frame, frame_type)]

    @property
    def spoken_text(self):
        return "".join(frame.text for frame in self.get_frames(LLMTextFrame))


async def wait_until(condition):
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while not condition():
            await asyncio.sleep(0.01)


@asynccontextmanager
async def run_worker(worker):
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    run = asyncio.create_task(runner.run())
    try:
        yield
    finally:
        await worker.cancel()
        await run


@asynccontextmanager
async def start_conversation(server, tools, **worker_options):
    """Ask one question, and yield a Recorder of the service's output, with the `worker` and the `context`."""
    settings = OpenAILLMService.Settings(model="scripted", system_instruction="You are a voice bot.")
    llm = OpenAILLMService(api_key="test", base_url=server.url, settings=settings)
    bot = Recorder()
    bot.context = LLMContext(tools=tools)
    turns = LLMUserAggregatorParams(user_turn_strategies=ExternalUserTurnStrategies())
    user, assistant = LLMContextAggregatorPair(bot.context, user_params=turns)
    bot.worker = PipelineWorker(Pipeline([user, llm, bot, assistant]), enable_rtvi=False, **worker_options)
    async with run_worker(bot.worker):
        await bot.worker.queue_frame(LLMMessagesAppendFrame([{"role": "user", "content": "Hello?"}], run_llm=True))
        yield bot
    assert server.refusals == []
