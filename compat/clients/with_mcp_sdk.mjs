// Calls the "everything" server's tools with the TypeScript SDK, and prints what it saw as JSON.
// Arguments: the folder that has node_modules, and then a URL or a stdio command.
import { createRequire } from "node:module";

const [folder, first, ...args] = process.argv.slice(2);
const sdk = (path) => createRequire(`${folder}/`)(`@modelcontextprotocol/sdk/${path}.js`);
const { MAF_TOKEN, PYTHONPATH = "" } = process.env;
const transport = first.startsWith("http")
  ? new (sdk("client/streamableHttp").StreamableHTTPClientTransport)(new URL(first), {
      requestInit: { headers: { Authorization: `Bearer ${MAF_TOKEN}` } },
    })
  : new (sdk("client/stdio").StdioClientTransport)({ command: first, args, env: { MAF_TOKEN, PYTHONPATH } });

const client = new (sdk("client/index").Client)({ name: "test", version: "1" }, { capabilities: { elicitation: {} } });
const seen = {};
client.setRequestHandler(sdk("types").ElicitRequestSchema, ({ params }) => {
  seen.fields = params.requestedSchema.properties;
  return { action: "accept", content: { name: "Ada", integer: 7, email: "ada@example.com" } };
});
await client.connect(transport);
const _meta = { "idempotency-key": String(process.pid) };
seen.result = await client.callTool({ name: "trigger-elicitation-request", arguments: {}, _meta });

const abort = new AbortController();
const long = { name: "trigger-long-running-operation", arguments: { duration: 600, steps: 3000 } };
seen.aborted = await client
  .callTool(long, undefined, { signal: abort.signal, onprogress: () => abort.abort("enough") })
  .catch((error) => String(error));
seen.after = await client.callTool({ name: "echo", arguments: { message: "still here" } });
await client.close();
console.log(JSON.stringify(seen));
