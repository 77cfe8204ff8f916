import { svg } from "./dom.js";

const ring = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  applications: "M3 9.5h5v5H3zM16 4h5v5h-5zM16 15h5v5h-5zM8 12h4M16 6.5h-4v11h4",
  journey: `${ring(6, 18, 2.5)}${ring(18, 6, 2.5)}M8.5 18H16a3 3 0 0 0 0-6H8a3 3 0 0 1 0-6h7.5`,
  "dead-letters": "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 2.5h5L16 13h5",
  review: `${ring(12, 12, 9)}M12 7v5l3.5 2`,
  quality: "M12 3l8 3v6c0 4.5-3.3 7.6-8 9-4.7-1.4-8-4.5-8-9V6zM8.5 12l2.5 2.5 4.5-5",
  topics: "M12 3l9 4.5-9 4.5-9-4.5zM3 12l9 4.5 9-4.5M3 16.5l9 4.5 9-4.5",
  groups: `${ring(9, 8, 3.5)}M2.5 20a6.5 6.5 0 0 1 13 0M16 4.7a3.5 3.5 0 0 1 0 6.6M18 14.5a6.5 6.5 0 0 1 3.5 5.5`,
  schemas: "M9 4H8a2 2 0 0 0-2 2v4l-2 2 2 2v4a2 2 0 0 0 2 2h1M15 4h1a2 2 0 0 1 2 2v4l2 2-2 2v4a2 2 0 0 1-2 2h-1",
  brokers: "M4 4h16v7H4zM4 13h16v7H4zM7.5 7.5h.01M7.5 16.5h.01",
  light: `${ring(12, 12, 4)}M12 2v2M12 20v2M2 12h2M20 12h2M5 5l1.4 1.4M17.6 17.6L19 19M5 19l1.4-1.4M17.6 6.4L19 5`,
  dark: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5z",
  search: `${ring(11, 11, 7)}M16 16l5 5`,
  alert: "M12 4l9.5 16h-19zM12 10v4.5M12 17.3h.01",
  info: `${ring(12, 12, 9)}M12 11v5.5M12 7.7h.01`,
  chevron: "M9 6l6 6-6 6",
  good: "M6 12.5l4 4 8-9",
  bad: "M7 7l10 10M17 7L7 17",
  warn: "M12 6v8M12 18h.01",
  plain: "M7 12h10",
};

export function icon(name) {
  return svg("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
}
