// A server with what the conformance suite's scenarios ask for.

import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import {
  acceptedContent,
  type CallToolResult,
  type ContentBlock,
  createRequestStateCodec,
  type ElicitRequestFormParams,
  fromJsonSchema,
  type InputRequest,
  type InputRequiredResult,
  inputRequired,
  inputResponse,
  type JsonSchemaType,
  McpServer,
  ResourceTemplate,
  type ServerContext,
  type ServerNotifier,
} from "@modelcontextprotocol/server";
import { PIXEL } from "./mcp-http.js";

type Fields = ElicitRequestFormParams["requestedSchema"]["properties"];
type Outcome = CallToolResult | InputRequiredResult;
type Run = (context: ServerContext) => Outcome | Promise<Outcome>;

const SILENCE = "UklGRiQAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQAAAAA=";
const text = (text: string) => ({ type: "text" as const, text });
const image = { type: "image", data: PIXEL, mimeType: "image/png" } as const;
const embedded = (uri: string) => ({
  type: "resource" as const,
  resource: { uri, mimeType: "text/plain", text: "Inside" },
});
const done = (message = "Done") => ({ content: [text(message)] });
const gives =
  (...content: ContentBlock[]): Run =>
  () => ({ content });

const form = (properties: Fields) => ({
  message: "Fill this in",
  requestedSchema: { type: "object" as const, properties },
});
const field = (name: string) => inputRequired.elicit(form({ [name]: { type: "string" } }));
const prompt = { messages: [{ role: "user" as const, content: text("Say hello") }], maxTokens: 9 };
const sample = inputRequired.createMessage(prompt);
const roots = inputRequired.listRoots();
const states = createRequestStateCodec<number>({ key: randomBytes(32) });

/** Asks for input as the old protocol version does: the server sends a request during the call. */
const elicits =
  (fields: Fields): Run =>
  async ({ mcpReq }) =>
    done(JSON.stringify(await mcpReq.elicitInput(form(fields))));

/** Asks for input as the new protocol version does: with a result, until each round is answered. */
const asks =
  (...rounds: Record<string, InputRequest>[]): Run =>
  async ({ mcpReq }) => {
    let round = mcpReq.requestState<number>() ?? 0;
    const isGiven = (key: string) => inputResponse(mcpReq.inputResponses, key).kind !== "missing";
    if (Object.keys(rounds[round] ?? {}).every(isGiven)) round += 1;
    const inputRequests = rounds[round];
    if (!inputRequests) return done(`state-ok ${JSON.stringify(mcpReq.inputResponses)}`);
    return inputRequired({ inputRequests, requestState: await states.mint(round) });
  };

const logs: Run = async ({ mcpReq }) => {
  for (const line of ["One", "Two", "Three"]) {
    await mcpReq.log("info", line);
    await sleep(50);
  }
  return done();
};

const progresses: Run = async ({ mcpReq }) => {
  const progressToken = mcpReq._meta?.progressToken;
  for (const progress of progressToken === undefined ? [] : [0, 50, 100]) {
    await mcpReq.notify({
      method: "notifications/progress",
      params: { progressToken, progress, total: 100 },
    });
    await sleep(50);
  }
  return done();
};

const choices = ["a", "b"];
const titled = choices.map((choice) => ({ const: choice, title: choice.toUpperCase() }));

const tools: Record<string, Run> = {
  test_simple_text: gives(text("Plain")),
  test_image_content: gives(image),
  test_audio_content: gives({ type: "audio", data: SILENCE, mimeType: "audio/wav" }),
  test_embedded_resource: gives(embedded("test://inside")),
  test_multiple_content_types: gives(text("Mixed"), image, embedded("test://inside")),
  test_error_handling: () => ({ ...done("It always fails"), isError: true }),
  test_tool_with_progress: progresses,
  test_tool_with_logging: logs,
  test_logging_tool: logs,
  test_reconnection: gives(text("Still here")),
  test_sampling: async ({ mcpReq }) => done(JSON.stringify(await mcpReq.requestSampling(prompt))),
  test_elicitation: elicits({ username: { type: "string" }, email: { type: "string" } }),
  test_elicitation_sep1034_defaults: elicits({
    name: { type: "string", default: "John Doe" },
    age: { type: "integer", default: 30 },
    score: { type: "number", default: 95.5 },
    status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
    verified: { type: "boolean", default: true },
  }),
  test_elicitation_sep1330_enums: elicits({
    untitledSingle: { type: "string", enum: choices },
    titledSingle: { type: "string", oneOf: titled },
    legacyEnum: { type: "string", enum: choices, enumNames: ["A", "B"] },
    untitledMulti: { type: "array", items: { type: "string", enum: choices } },
    titledMulti: { type: "array", items: { anyOf: titled } },
  }),
  test_missing_capability: asks({ greeting: sample }),
  test_streaming_elicitation: asks({ user_name: field("name") }),
  test_input_required_result_elicitation: asks({ user_name: field("name") }),
  test_input_required_result_sampling: asks({ capital_question: sample }),
  test_input_required_result_list_roots: asks({ client_roots: roots }),
  test_input_required_result_request_state: asks({ confirm: field("ok") }),
  test_input_required_result_multiple_inputs: asks({
    user_name: field("name"),
    greeting: sample,
    client_roots: roots,
  }),
  test_input_required_result_multi_round: asks({ step1: field("name") }, { step2: field("color") }),
  test_input_required_result_tampered_state: asks({ confirm: field("ok") }),
  test_input_required_result_capabilities: asks({ greeting: sample }),
  test_custom_header: gives(text("Routed")),
  json_schema_2020_12_tool: gives(text("Valid")),
};

const schemas: Record<string, object> = {
  test_custom_header: { properties: { region: { type: "string", "x-mcp-header": "Region" } } },
  json_schema_2020_12_tool: {
    $schema: "https://json-schema.org/draft/2020-12/schema",
    $defs: { address: { $anchor: "addressDef", type: "object" } },
    properties: { address: { $ref: "#/$defs/address" }, phone: {}, email: {} },
    allOf: [{ anyOf: [{ required: ["phone"] }, { required: ["email"] }] }],
    if: { required: ["address"] },
    // biome-ignore lint/suspicious/noThenProperty: a keyword of JSON Schema
    then: { required: ["phone"] },
    else: { required: ["email"] },
    additionalProperties: false,
  },
};

const object = <T>(schema?: object) =>
  fromJsonSchema<T>({ type: "object", ...schema } as JsonSchemaType);

function addResources(server: McpServer) {
  const about = { description: "A resource" };
  server.registerResource("text", "test://static-text", about, ({ href }) => ({
    contents: [embedded(href).resource],
  }));
  server.registerResource("binary", "test://static-binary", about, ({ href }) => ({
    contents: [{ uri: href, mimeType: "image/png", blob: PIXEL }],
  }));
  const template = new ResourceTemplate("test://template/{id}/data", { list: undefined });
  server.registerResource("data", template, about, ({ href }, { id }) => ({
    contents: [{ uri: href, text: `Data of ${id}` }],
  }));
  server.server.setRequestHandler("resources/subscribe", () => ({}));
  server.server.setRequestHandler("resources/unsubscribe", () => ({}));
}

function addPrompts(server: McpServer) {
  const about = { description: "A prompt" };
  const withArgs = { ...about, argsSchema: object<Record<string, string>>() };
  const says = (content: ContentBlock) => ({ messages: [{ role: "user" as const, content }] });
  server.registerPrompt("test_simple_prompt", about, () => says(text("Hello")));
  server.registerPrompt("test_prompt_with_image", about, () => says(image));
  server.registerPrompt("test_prompt_with_arguments", withArgs, (args) =>
    says(text(JSON.stringify(args))),
  );
  server.registerPrompt("test_prompt_with_embedded_resource", withArgs, (args) =>
    says(embedded(String(args.resourceUri))),
  );
  server.registerPrompt("test_input_required_result_prompt", withArgs, (_, { mcpReq }) =>
    acceptedContent(mcpReq.inputResponses, "user_context")
      ? says(text("Thanks"))
      : inputRequired({ inputRequests: { user_context: field("context") } }),
  );
  server.server.setRequestHandler("completion/complete", () => ({ completion: { values: [] } }));
}

/** Offers the tools that start with `prefix`, without it, so that a connector can put it back. */
export function fixture(prefix: string, notify: () => ServerNotifier) {
  let edition = 1;
  const all: Record<string, Run> = {
    ...tools,
    test_trigger_tool_change() {
      edition += 1;
      notify().toolsChanged();
      return done();
    },
    test_trigger_prompt_change() {
      notify().promptsChanged();
      return done();
    },
    test_variable: gives(text("Changing")),
  };
  return () => {
    const server = new McpServer(
      { name: "fixture", version: "1" },
      {
        capabilities: { logging: {}, completions: {}, resources: { subscribe: true } },
        requestState: { verify: states.verify },
      },
    );
    for (const [name, run] of Object.entries(all)) {
      if (!name.startsWith(prefix)) continue;
      // Changing back matters: the gate tells only of changes to what its caller may see.
      const description = name === "test_variable" ? `Edition ${edition % 2}` : "A tool";
      const about = { description, inputSchema: object(schemas[name]) };
      server.registerTool(name.slice(prefix.length), about, (_, context) => run(context));
    }
    addResources(server);
    addPrompts(server);
    return server;
  };
}
