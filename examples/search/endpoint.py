"""all-MiniLM-L6-v2 behind OpenAI's embeddings API, on this machine alone. The first run downloads it."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation

MODEL = "Xenova/all-MiniLM-L6-v2"
MODEL_TOKENS = 256

tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))


def embed(text: str) -> list[float]:
    """The mean of the tokens' vectors, which is how this model was trained."""
    tokens = tokenizer.encode(text, padding=None, truncation=Truncation(MODEL_TOKENS))
    inputs = {
        "input_ids": [tokens.ids],
        "attention_mask": [tokens.attention_mask],
        "token_type_ids": [tokens.type_ids],
    }
    return model.run(None, inputs)[0][0].mean(axis=0).tolist()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        texts = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
        data = [{"index": index, "embedding": embed(text)} for index, text in enumerate(texts)]
        body = json.dumps({"data": data}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if len(sys.argv) > 1 else 8089), Handler)
print(f"TELHA_EMBEDDING_URL=http://127.0.0.1:{server.server_port}/v1", flush=True)
server.serve_forever()
