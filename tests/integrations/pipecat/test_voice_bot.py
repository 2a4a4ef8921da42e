"""The example's real pipeline, from audio to audio. Only the microphone, the speaker and the paid API are replaced."""

import json

from pipecat.frames.frames import (
    InputAudioRawFrame,
    TTSAudioRawFrame,
    VADUserStartedSpeakingFrame,
    VADUserStoppedSpeakingFrame,
)

from examples.voice_bot import build_worker
from rag_tools import RAGTool
from tests.integrations.pipecat.pipeline import Recorder, run_worker, wait_until
from tests.support.chat_server import ChatServer, call


def add_speech_endpoints(server, transcript, spoken):
    class Handler(server.RequestHandlerClass):
        def do_POST(self):
            if "/audio/" not in self.path:
                return super().do_POST()
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path.endswith("/transcriptions"):
                return self._send_json(200, {"text": transcript})
            spoken.append(json.loads(body)["input"])
            self.send_response(200)
            self.send_header("Content-Length", "4800")
            self.end_headers()
            return self.wfile.write(bytes(4800))

    server.RequestHandlerClass = Handler


async def test_a_spoken_question_gets_a_spoken_answer_from_the_documents(tmp_path, monkeypatch):
    (tmp_path / "leave.md").write_text("Employees get 25 days of paid leave a year.")
    search = RAGTool.from_folder(tmp_path)
    microphone, speaker, spoken = Recorder(), Recorder(), []
    with ChatServer(call("search_documents", query="paid leave"), "You get 25 days.") as server:
        add_speech_endpoints(server, "How much leave do I get?", spoken)
        for name, value in {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "test", "RAG_TOOLS_MODEL": "m"}.items():
            monkeypatch.setenv(name, value)
        worker = build_worker(microphone, speaker, [search])
        async with run_worker(worker):
            await wait_until(lambda: speaker.frames)
            audio = InputAudioRawFrame(bytes(16000), 16000, 1)
            await worker.queue_frames([VADUserStartedSpeakingFrame(), audio, VADUserStoppedSpeakingFrame()])
            await wait_until(lambda: speaker.get_frames(TTSAudioRawFrame))
    search.close()
    assert server.requests[0].user_text == "How much leave do I get?"
    assert "25 days" in server.requests[1].tool_replies[0]
    assert spoken == ["You get 25 days."]
