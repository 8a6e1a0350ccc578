"""The report's look, on a screen and on paper."""

STYLE = """
body { margin: 0; background: #f3f5f7; color: #1f2933; font: 14px/1.45 system-ui, sans-serif;
       print-color-adjust: exact; }
main { max-width: 1080px; margin: auto; padding: 24px 16px; display: grid; gap: 16px;
       grid-template-columns: repeat(2, minmax(0, 1fr)); overflow-wrap: break-word; }
main > * { grid-column: 1 / -1; }
@media (min-width: 680px) { .half { grid-column: auto; } }
h1 { font-size: 2em; margin: 0 0 4px; }
h2 { margin: 16px 0 0; break-after: avoid; }
h3 { font-size: 1.15em; margin: 0; }
dt, footer, .size { color: #56626f; margin: 0; }
dl { display: grid; grid-template-columns: auto minmax(0, 1fr); gap: 2px 16px; margin: 8px 0 0; }
dd { margin: 0; }
footer { font-size: 13px; }
section { background: white; padding: 16px 20px; border-radius: 8px; box-shadow: 0 1px 2px #0002; }
img { display: block; width: 100%; }
table { width: 100%; }
.card { border-top: 4px solid; }
.card p { margin: 8px 0; }
.card ul { margin: 8px 0; padding-left: 18px; font-size: 1.05em; }
.card li { margin: 4px 0; }
.card table { border-collapse: collapse; table-layout: fixed; font-size: 13px; }
.card :is(th, td) { padding: 3px 0 3px 10px; border-top: 1px solid #8883; text-align: right;
                    vertical-align: baseline; font-variant-numeric: tabular-nums; }
.card thead :is(th, td) { border: 0; }
.card thead td { width: 52%; }
.card tbody th { padding-left: 0; text-align: left; font-weight: 400; }
.card td:last-child { color: #56626f; }
@page { margin: 12mm; }
@media print {
  body { background: white; }
  main { zoom: .75; max-width: none; padding: 0; }
  section { box-shadow: none; padding: 8px 0; border-radius: 0; }
  .half { grid-column: auto; }
  .card { margin-right: 12px; }
  .card, .plot, tr, .note { break-inside: avoid; }
  .daskkm :is(.title, .aside) { break-after: avoid; }
  .daskkm .sheet { overflow: visible; }
}
"""
