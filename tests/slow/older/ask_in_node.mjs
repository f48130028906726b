// Prints node-llama-cpp's first tokens after a prompt, with their probabilities.
//
// usage: node ask_in_node.mjs MODEL PROMPT, in the folder where the package is installed
import { createRequire } from "node:module";

const { getLlama } = await import(createRequire(`${process.cwd()}/`).resolve("node-llama-cpp"));
const [modelPath, prompt] = process.argv.slice(2);

const llama = await getLlama({ gpu: false, build: "never", skipDownload: true });
const model = await llama.loadModel({ modelPath });
const context = await model.createContext({ contextSize: 256, batchSize: 32, threads: 1 });
const answer = [];
for await (const step of context.getSequence().evaluateWithMetadata(model.tokenize(prompt), { confidence: true })) {
    if (answer.push([model.detokenize([step.token]), step.confidence]) === 6) break;
}
console.log(JSON.stringify(answer));
await llama.dispose();
