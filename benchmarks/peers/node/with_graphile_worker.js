// The reference job on graphile-worker, Nunjucks and pooled Nodemailer, each with its fastest settings.
// It takes the same commands and environment variables as the Python peers.
import cluster from "node:cluster";
import { hash } from "node:crypto";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createConnection } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { Logger, run, runMigrations } from "graphile-worker";
import nodemailer from "nodemailer";
import nunjucks from "nunjucks";
import pg from "pg";

const PERIOD = "2026-11-01";
const PROCESS_COUNT = Number(process.env.PROCESSES);
const CONNECTIONS_PER_PROCESS = Number(process.env.CONNECTIONS) / PROCESS_COUNT;
const SINK_ADDRESS = { host: "127.0.0.1", port: Number(process.env.PORT) };
const QUEUE_OPTIONS = { connectionString: process.env.DATABASE, logger: new Logger(() => () => {}) };

const SELECT_SELLERS = `
  SELECT tenant, id, email, name, shipments
    FROM sellers JOIN (
      SELECT tenant, seller_id AS id,
             json_agg(json_build_object(
               'order_ref', order_ref, 'item', item, 'status', status, 'carrier', carrier, 'cents', cents
             ) ORDER BY updated_at) AS shipments
        FROM shipments
       WHERE updated_at >= '2026-11-01 00:00Z' AND updated_at < '2026-11-02 00:00Z'
       GROUP BY tenant, seller_id
    ) AS grouped USING (tenant, id)`;
const INSERT_JOBS = `
  SELECT count(*) FROM graphile_worker.add_jobs(ARRAY(
    SELECT CAST(ROW('mail', payload, NULL, NULL, NULL, payload ->> 'key', NULL, NULL) AS graphile_worker.job_spec)
      FROM json_array_elements($1) AS payload))`;

async function loadTemplate(fileName, options) {
  const path = new URL(`../../reference/reports/shipments/${fileName}`, import.meta.url);
  return nunjucks.compile(await readFile(path, "utf8"), new nunjucks.Environment(null, options));
}

async function openClient(connectionString) {
  const client = new pg.Client({ connectionString });
  await client.connect();
  return client;
}

// Nodemailer leaves Nagle's algorithm on, which would add 40 ms to every mail.
function openSocket(_options, callback) {
  const connection = createConnection({ ...SINK_ADDRESS, noDelay: true }, () => callback(null, { connection }));
}

async function runWorker() {
  const htmlTemplate = await loadTemplate("body.html", { autoescape: true });
  const textTemplate = await loadTemplate("body.txt", { autoescape: false });
  const mailer = nodemailer.createTransport({
    ...SINK_ADDRESS,
    ignoreTLS: true,
    pool: true,
    maxConnections: CONNECTIONS_PER_PROCESS,
    maxMessages: Infinity,
    getSocket: openSocket,
  });

  function sendMail({ key, email, name, shipments }) {
    const variables = { subscriber: { name }, period: { label: PERIOD }, data: { shipments } };
    return mailer.sendMail({
      from: "reports@example.test",
      to: { name, address: email },
      subject: `Shipments for ${PERIOD}`,
      messageId: `<${key}@example.test>`,
      text: textTemplate.render(variables),
      html: htmlTemplate.render(variables),
      textEncoding: "base64",
    });
  }

  process.send("loaded");
  await once(process, "message");
  await run({
    ...QUEUE_OPTIONS,
    taskList: { mail: sendMail },
    concurrency: 2 * CONNECTIONS_PER_PROCESS,
    maxPoolSize: 8,
    pollInterval: 100,
    preset: { worker: { localQueue: { size: 500 }, completeJobBatchDelay: 20, failJobBatchDelay: 0 } },
  });
}

async function sendReports() {
  const workers = Array.from({ length: PROCESS_COUNT }, () => cluster.fork());
  await Promise.all(workers.map((worker) => once(worker, "message")));
  const [source, queue] = await Promise.all([process.env.SOURCE, process.env.DATABASE].map(openClient));

  console.log("querying at", Date.now() / 1000);
  const { rows: sellers } = await source.query(SELECT_SELLERS);
  for (const seller of sellers) seller.key = hash("sha256", [seller.tenant, seller.id, PERIOD].join("\0"));
  await queue.query(INSERT_JOBS, [JSON.stringify(sellers)]);
  await queue.query("ANALYZE graphile_worker._private_jobs");
  for (const worker of workers) worker.send("start");
  while ((await queue.query("SELECT FROM graphile_worker._private_jobs LIMIT 1")).rowCount) await sleep(100);

  for (const worker of workers) worker.process.kill("SIGKILL");
  await Promise.all([source.end(), queue.end()]);
}

if (cluster.isWorker) await runWorker();
else if (process.argv[2] === "install") await runMigrations(QUEUE_OPTIONS);
else await sendReports();
