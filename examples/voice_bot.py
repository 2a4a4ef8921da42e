"""A voice bot that answers from a directory: microphone, speech to text, a model with the RAG tool, speech, speaker.

    pip install ".[pipecat]" "pipecat-ai[local]"        # the second needs PortAudio
    OPENAI_API_KEY=... RAG_TOOLS_MODEL=... python examples/voice_bot.py data/documents

Wear headphones, or the bot hears itself and stops talking. Ctrl-C ends it.
"""

import argparse
import asyncio
import os

from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair, LLMUserAggregatorParams
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.openai.stt import OpenAISTTService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.workers.runner import WorkerRunner

from rag_tools import RAGTool, Tool, Toolbox
from rag_tools_pipecat import to_pipecat

INSTRUCTIONS = (
    "You answer questions from the user's documents, so search them first. Your answers are read aloud: keep them to "
    "a sentence or two, with no lists and no citation numbers. If the documents do not say, say so."
)


def build_worker(microphone: FrameProcessor, speaker: FrameProcessor, tools: list[Tool]) -> PipelineWorker:
    settings = OpenAILLMService.Settings(model=os.environ["RAG_TOOLS_MODEL"], system_instruction=INSTRUCTIONS)
    user, assistant = LLMContextAggregatorPair(
        LLMContext(tools=to_pipecat(tools, speak_progress=True)),
        user_params=LLMUserAggregatorParams(vad_analyzer=SileroVADAnalyzer()),
    )
    stt, llm, tts = OpenAISTTService(), OpenAILLMService(settings=settings), OpenAITTSService()
    return PipelineWorker(Pipeline([microphone, stt, user, llm, tts, speaker, assistant]))


async def run_bot(tools: list[Tool]) -> None:
    from pipecat.transports.local.audio import LocalAudioTransport, LocalAudioTransportParams

    transport = LocalAudioTransport(LocalAudioTransportParams(audio_in_enabled=True, audio_out_enabled=True))
    runner = WorkerRunner()
    await runner.add_workers(build_worker(transport.input(), transport.output(), tools))
    await runner.run()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Talk with a directory of documents.")
    parser.add_argument("directory")
    directory = parser.parse_args().directory
    if not {"OPENAI_API_KEY", "RAG_TOOLS_MODEL"} <= os.environ.keys():
        parser.error("set OPENAI_API_KEY, and name a chat model in RAG_TOOLS_MODEL")
    # The runner stops the pipeline on Ctrl-C; leaving the block then closes the index.
    with Toolbox([RAGTool.from_folder(directory)]) as toolbox:
        asyncio.run(run_bot(list(toolbox)))
