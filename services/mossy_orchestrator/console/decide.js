import { get, listResources, post, put } from "./api.js";
import { ActionValueChart } from "./charts.js";
import { Button, Caption, Card, Columns, Controls, EmptyState, Field, h, ImagePicker, PageHeader, PersistentSelect, ResourceErrors, Select, setChildren, Stack } from "./dom.js";
import { formatPercent } from "./format.js";

const DESCRIPTION = "A frozen model encodes your text or image, and the agent selects an action. Mark the action as right or wrong, and the agent updates immediately.";
const EXAMPLE_ACTIONS = "billing: Invoices, charges and refunds\naccess: Signing in and passwords\nshipping: Deliveries and lost parcels";

export async function renderDecidePage() {
  const { readable: agents, unreadable } = await listResources("agents");
  const agentSelect = PersistentSelect("agent", agents.map((agent) => agent.name), () => setChildren(result, DecisionPlaceholder()));
  const textInput = h("textarea", { rows: 3, placeholder: "I was charged twice" });
  const result = h("div", { "aria-live": "polite" }, DecisionPlaceholder());
  const nameInput = h("input", { value: "router", size: 14 });
  const actionsInput = h("textarea", { rows: 3 }, EXAMPLE_ACTIONS);
  const textButton = Button("Decide on the text", () => requestDecision({ text: textInput.value }), true);
  const imageButton = Button("Decide on the image", () => requestDecision(image));
  let image = null;

  async function createAgent() {
    const lines = actionsInput.value.split("\n").filter((line) => line.trim());
    const actions = lines.map((line) => line.split(/:(.*)/)).map(([id, description]) => ({ id: id.trim(), description: description?.trim() || null }));
    const { name } = await put(`agents/${encodeURIComponent(nameInput.value.trim() || " ")}`, { actions });
    if (![...agentSelect.options].some((option) => option.value === name)) agentSelect.append(new Option(name));
    sessionStorage.setItem("agent", (agentSelect.value = name));
    [creationForm.open, decisionPanel.hidden, agentControls.hidden] = [false, false, false];
    setChildren(result, DecisionPlaceholder());
    textInput.focus();
  }

  async function requestDecision(stimulus) {
    const name = agentSelect.value;
    const [decision, info] = await Promise.all([post("encounters", { agent: name, ...stimulus }), get(`agents/${name}`)]);
    setChildren(result, DecisionView(name, info.actions, decision));
  }

  const imagePicker = ImagePicker((selected) => {
    [image, imageButton.disabled] = [selected, false];
    imageButton.click();
  });
  imageButton.disabled = true;
  const agentControls = h("div", { class: "controls", hidden: !agents.length }, Field("Agent", agentSelect));
  const creationForm = h(
    "details",
    { open: !agents.some((agent) => !agent.questions.length) },
    h("summary", null, "Create an agent"),
    Field("Actions, one per line, each with an optional description after a colon", actionsInput),
    Controls(Field("Name", nameInput), Button("Create", createAgent)),
  );
  const decisionPanel = Columns(Card("Input", Field("Text", textInput), Controls(textButton), imagePicker, h("p"), Controls(imageButton)), Card("Decision", result));
  decisionPanel.hidden = !agents.length;
  return [PageHeader("Decide on your own text or image", DESCRIPTION), ResourceErrors("agent", unreadable), Stack(Card(null, agentControls, creationForm), decisionPanel)];
}

const DecisionPlaceholder = () => EmptyState("The decision will appear here. An agent accepts texts or images, not both.");

function describeConfidence({ abstained, confidence }) {
  if (abstained) return `The agent abstained: its confidence in the greedy action is only ${formatPercent(confidence)}.`;
  return `Confidence that this action is the best: ${formatPercent(confidence)}.`;
}

function DecisionView(agentName, actions, decision) {
  const correctActionSelect = Select(["(unspecified)", ...actions.filter((action) => action !== decision.action)]);

  async function sendReward(reward, correct_action) {
    await post(`agents/${agentName}/rewards`, { id: decision.id, reward, correct_action });
    const isLearned = correct_action || Object.hasOwn(decision.values, decision.action);
    const message = isLearned ? "Learned. Decide again on this or a similar input to see the updated values." : "Recorded. The agent learns from this fallback action only if you select the correct action.";
    const confirmation = h("p", { class: "caption", tabindex: -1 }, message);
    feedbackControls.replaceWith(confirmation);
    confirmation.focus();
  }

  const feedbackControls = Controls(
    Button("👍 Right", () => sendReward(1)),
    Button("👎 Wrong", () => sendReward(0, correctActionSelect.selectedIndex ? correctActionSelect.value : null)),
    Field("If wrong, the correct action", correctActionSelect),
  );
  const questions = decision.trace.map(({ question, answer }) => h("li", null, `${question} `, h("b", null, String(answer))));
  return [
    h("p", { class: "decision" }, decision.action),
    questions.length > 0 && [h("ol", null, questions), h("p")],
    decision.confidence !== null && Caption(describeConfidence(decision)),
    decision.explored && Caption("The agent is exploring: it sampled an action other than the greedy one."),
    ActionValueChart(decision.values, decision.action),
    feedbackControls,
  ];
}
