from oppo_dist.cli.main import app

app(prog_name="oppo-dist")
