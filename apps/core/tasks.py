from celery import Task

from apps.core import broker, jobs


@broker.app.task(name=jobs.TASK_NAME, bind=True)
def run_job(task: Task, pk: int) -> None:
    jobs.run(pk, worker=task.request.hostname)
