mod calls;
mod executions;
