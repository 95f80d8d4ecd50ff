<?php

declare(strict_types=1);

namespace LambdaJobs\Inspect;

use Closure;
use Illuminate\Console\Command as BaseCommand;
use Illuminate\Contracts\Mail\Mailable;
use Illuminate\Contracts\Queue\ShouldQueue;
use Illuminate\Notifications\Notification;
use ReflectionClass;
use ReflectionFunction;
use Symfony\Component\Console\Output\OutputInterface;

/** All that it prints is one Rust file, with the verdict and the jobs.toml entry as comments. */
final class Command extends BaseCommand
{
    protected $signature = 'lambda-jobs:inspect {class : The job, such as App\Jobs\SendReceipt, App/Jobs/SendReceipt or SendReceipt}';

    protected $description = 'Say whether a job is safe to move to Rust, and print its struct and its jobs.toml entry';

    public function handle(): int
    {
        $name = trim(strtr((string) $this->argument('class'), '/', '\\'), ' \\');
        $name = class_exists($name) ? $name : "App\\Jobs\\$name";
        if (! is_subclass_of($name, ShouldQueue::class)) {
            $this->error('No class of that name implements ShouldQueue; give its namespace too, in quotes.');

            return 2;
        }
        if (is_subclass_of($name, Mailable::class) || is_subclass_of($name, Notification::class)) {
            $this->error('Laravel queues mail and notifications inside jobs of its own, which only PHP can run.');

            return 1;
        }
        $class = new ReflectionClass($name);
        $obstacles = Obstacles::of($class);
        $verdict = $obstacles === [] ? ['Safe to move to Rust.'] : ['NOT safe to move to Rust:', ...array_map(fn (string $why): string => "- $why", $obstacles)];
        $comments = [...$verdict, '', 'In jobs.toml:', ...$this->entry($class, $obstacles !== [])];
        $lines = array_map(fn (string $line): string => rtrim("// $line"), $comments);
        $this->output->writeln([...$lines, '', ...RustStruct::of($class, $this->isListener($name))], OutputInterface::OUTPUT_RAW);

        return $obstacles === [] ? 0 : 1;
    }

    private function isListener(string $name): bool
    {
        $all = (fn (): array => [...array_values($this->listeners), ...array_values($this->wildcards)])->call($this->laravel->make('events'));
        foreach (array_merge(...$all) as $listener) {
            // Laravel 8 keeps only a closure around it.
            $listener = $listener instanceof Closure ? (new ReflectionFunction($listener))->getStaticVariables()['listener'] ?? null : $listener;
            $class = is_array($listener) ? $listener[0] : $listener;
            if (is_string($class) && strcasecmp(trim(explode('@', $class)[0], '\\'), $name) === 0) {
                return true;
            }
        }

        return false;
    }

    /**
     * A payload's own tries and backoff win over these, which are those of queue:work.
     *
     * @return list<string>
     */
    private function entry(ReflectionClass $class, bool $staysInPhp): array
    {
        $retention = (int) ($class->getStaticProperties()['retention'] ?? 0);

        return array_map(fn (string $line): string => "  $line", array_filter([
            "[jobs.'{$class->getName()}']",
            ...($staysInPhp ? ['forward = true'] : ['# As under queue:work. Leave out what your [defaults] set.', 'tries = 1', 'backoff = 0']),
            $retention > 0 ? "retention = $retention" : null,
        ]));
    }
}
