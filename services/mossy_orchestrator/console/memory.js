import { get, listResources } from "./api.js";
import { BarChart, getSeriesColor, HeatMap, LineChart } from "./charts.js";
import { AsyncView, Button, Caption, Card, Columns, Controls, EmptyState, Field, Metrics, PageHeader, PageLink, PersistentSelect, ResourceErrors, Stack, Table } from "./dom.js";
import { formatNumber, truncateText } from "./format.js";

const DESCRIPTION = "An agent's model is a sparse memory: each update changes only a few of its cells.";
const PAGE_SIZE = 15;

export async function renderMemoryPage() {
  const { readable: agents, unreadable } = await listResources("agents");
  const header = [PageHeader("An agent's memory", DESCRIPTION), ResourceErrors("agent", unreadable)];
  if (!agents.length) return [header, Card(null, EmptyState("There is no agent to show. ", PageLink("learn", "Train one on the garden"), ", or ", PageLink("decide", "create your own"), "."))];

  let cursor = null; // the number of the event before the page, or null for the latest page
  let firstEventNumber = 0;
  const loadPage = (after) => {
    cursor = after;
    return Promise.all([summaryView.refresh(), eventsView.refresh()]);
  };
  const agentSelect = PersistentSelect("agent", agents.map((agent) => agent.name), () => loadPage(null));
  const olderButton = Button("Older", () => loadPage(Math.max(firstEventNumber - 1 - PAGE_SIZE, 0)));
  const summaryView = AsyncView(async () => MemorySummary(...(await Promise.all([get(`agents/${agentSelect.value}`), get(`agents/${agentSelect.value}/memory?limit=192`)]))));
  const eventsView = AsyncView(async () => {
    const { events, dropped } = await get(`agents/${agentSelect.value}/events?limit=${PAGE_SIZE}${cursor === null ? "" : `&after=${cursor}`}`);
    firstEventNumber = events[0]?.number ?? 0;
    olderButton.disabled = firstEventNumber <= dropped + 1;
    return events.length ? EventTable(events.toReversed()) : EmptyState("The agent has made no decision yet.");
  });
  const toolbar = Card(null, Controls(Field("Agent", agentSelect), Button("Refresh", () => loadPage(null))));
  return [header, Stack(toolbar, summaryView, Card("Recent decisions and updates", Controls(olderButton, Button("Latest", () => loadPage(null))), eventsView))];
}

function MemorySummary(agent, memory) {
  const metrics = [
    ["Learner", agent.learner],
    ["Experiences", formatNumber(agent.experiences)],
    ["Decisions", formatNumber(agent.decisions)],
    ["Awaiting a reward", formatNumber(agent.pending)],
    ["Cells used", `${formatNumber(memory.cells_used)} of ${formatNumber(memory.cells)}`],
  ];
  const rewardSeries = { name: "mean reward", color: getSeriesColor(0), points: memory.rewards.map(({ experiences, mean_reward }) => [experiences, mean_reward]) };
  const cellValues = memory.busiest_cells.map((cell) => cell.value);
  const maxMagnitude = Math.max(...cellValues.map(Math.abs)) || 1;
  const cellMap = [HeatMap(cellValues.map((value) => value / maxMagnitude), "Cells by value"), Caption("Most used first. Green cells raise an action's value, and orange ones lower it.")];
  const perceptCounts = Object.entries(memory.percepts).slice(0, 10);
  return [
    Card(null, Metrics(metrics)),
    Card("Reward over time", rewardSeries.points.length ? LineChart([rewardSeries], { xLabel: "experiences", height: 200 }) : EmptyState("The agent has received no reward yet.")),
    Columns(
      Card("Most used cells", cellValues.length ? cellMap : EmptyState("No cell is in use.")),
      Card("Most frequent percepts", perceptCounts.length ? BarChart(perceptCounts) : EmptyState("The agent has received no percepts.")),
    ),
  ];
}

function EventTable(events) {
  const formatState = ({ percepts, vector }) => [...Object.entries(percepts).map(([name, value]) => `${name}: ${value}`), ...(vector ? [`a vector of size ${vector.length}`] : [])].join(" · ");
  const formatRow = (event) => [formatNumber(event.number), event.kind.replace("_", " "), truncateText(formatState(event.state)), event.abstained ? `${event.action} (abstained)` : event.action, event.reward === null ? "" : formatNumber(event.reward)];
  return Table(["Event", "Kind", "State", "Action", "Reward"], events.map(formatRow));
}
