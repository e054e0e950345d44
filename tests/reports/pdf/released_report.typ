// The PDF of a report. The blocks of its input are defined in reports/rendering/blocks.py.
#let report = json(bytes(sys.inputs.report))
#let (accent-colour, muted-colour, rule-colour) = (rgb(report.colour), rgb("#626a78"), rgb("#dfe3e9"))
#let (portrait-width, landscape-width) = (170mm, 257mm) // between the margins
#let small(body) = text(size: 0.84em, fill: muted-colour, body)

#set document(title: report.title, author: report.tenant)
#set text(size: 9.5pt, fill: rgb("#1b1f27"), lang: report.language, number-width: "tabular", font: (
  "Inter", "Helvetica Neue", "Arial", "Liberation Sans", "Noto Sans", "DejaVu Sans", "Noto Sans CJK JP", "Libertinus Serif",
))
#set page(
  paper: "a4",
  margin: (x: 20mm, top: 22mm, bottom: 24mm),
  footer: context small[#report.title #h(1fr) #counter(page).display("1 / 1", both: true)],
)
#show heading.where(level: 1): set text(size: 19pt)
#show heading.where(level: 2): set text(size: 11.5pt)
#show heading: set block(above: 20pt, below: 11pt)

#let render-figures(data) = block(width: 100%, fill: rgb("#f4f6f9"), radius: 6pt, inset: 13pt, above: 16pt, below: 16pt, grid(
  columns: data.items.map(_ => 1fr),
  ..data.items.map(((label, value)) => stack(spacing: 7pt, small(label), text(size: 15pt, weight: "bold", value))),
))

// Returns the minimum width of each column. The widest column and any very wide ones wrap, and share the remaining width.
#let measure-columns(data) = {
  let blanks = ("",) * data.columns.len() // for a table without headings or totals
  let widths = data.columns.zip(data.headings + blanks, data.totals + blanks).map(((cells, title, total)) => {
    measure[#strong(small(title))\ #cells.join("\n")\ #strong(total)].width
  })
  let wrap-threshold = calc.min(200pt, calc.max(..widths))
  widths.map(width => {
    let wraps = width >= wrap-threshold
    (wraps: wraps, width: 15pt + if wraps { calc.min(width, 120pt) } else { width }) // including the insets
  })
}

#let sum-widths(columns) = columns.map(column => column.width).sum()

// A table that is too wide gets a smaller font, because its columns would otherwise overlap.
#let render-table(data, available-width) = {
  let columns = measure-columns(data)
  let scale = calc.min(1, available-width / sum-widths(columns))
  set text(size: scale * 1em)
  table(
    columns: columns.map(column => if column.wraps { 1fr } else { scale * column.width }),
    align: data.numeric.map(is-numeric => if is-numeric { right } else { left }),
    inset: (x: scale * 7pt, y: scale * 5.5pt),
    stroke: (top: 0.5pt + rule-colour, rest: none),
    table.hline(stroke: none),
    ..if data.headings != () { (table.header(..data.headings.map(cell => strong(small(cell)))),) },
    ..array.zip(..data.columns).flatten(),
    ..if data.totals != none { (table.hline(stroke: 1pt + muted-colour), ..data.totals.map(strong)) },
  )
  if data.note != none { small(data.note) }
}

#let render-bar-chart(data) = {
  let max-magnitude = calc.max(1e-9, ..data.values.map(calc.abs))
  block(breakable: false, grid(
    columns: (28%, 1fr, auto), gutter: 8pt, align: (horizon, horizon, right + horizon),
    ..data.labels.zip(data.values, data.shown).map(((label, value, formatted-value)) => (
      label,
      rect(
        width: calc.abs(value) / max-magnitude * 100%, height: 9pt, radius: 2pt,
        fill: if value < 0 { muted-colour } else { accent-colour },
      ),
      formatted-value,
    )).flatten(),
  ))
}

// A line chart's values are fractions of its axis range.
#let render-line-chart(data) = {
  let fractions = if data.values.len() == 1 { data.values * 2 } else { data.values }
  let points = fractions.enumerate().map(((index, fraction)) => (index / (fractions.len() - 1) * 100%, (1 - fraction) * 100%))
  block(breakable: false, grid(
    columns: (auto, 1fr), rows: (105pt, auto), gutter: 6pt,
    align(right, small[#data.scale.last() #v(1fr) #data.scale.first()]),
    box(width: 100%, height: 100%, {
      for y in (0%, 50%, 100%) { place(line(start: (0%, y), end: (100%, y), stroke: 0.5pt + rule-colour)) }
      place(polygon(fill: accent-colour.transparentize(88%), (0%, 100%), ..points, (100%, 100%)))
      place(curve(
        stroke: (paint: accent-colour, thickness: 1.5pt, join: "round"),
        curve.move(points.first()), ..points.map(curve.line),
      ))
    }),
    [], small[#data.labels.first() #h(1fr) #data.labels.last()],
  ))
}

#context {
  let is-landscape = report.blocks.any(data => {
    data.type == "grid" and sum-widths(measure-columns(data)) > 1.25 * portrait-width
  })
  set page(flipped: is-landscape)
  [#text(size: 11pt, weight: "bold", fill: accent-colour, report.tenant) #h(1fr) #text(fill: muted-colour, report.subscriber)]
  v(-3pt)
  line(length: 100%, stroke: 1.5pt + accent-colour)

  for data in report.blocks {
    if data.type == "heading" { heading(level: data.level, data.text) }
    if data.type == "paragraph" { par(data.text) }
    if data.type == "figures" { render-figures(data) }
    if data.type == "grid" { render-table(data, if is-landscape { landscape-width } else { portrait-width }) }
    if data.type == "chart" { if data.line { render-line-chart(data) } else { render-bar-chart(data) } }
  }
}
