<?php

// Jobs for `artisan lambda-jobs:inspect`, whose structs must take their payloads.

declare(strict_types=1);

namespace App\Jobs;

use App\Cases\User;
use DateTimeImmutable;
use DateTimeInterface;
use Illuminate\Bus\Queueable;
use Illuminate\Contracts\Queue\ShouldQueue;
use Illuminate\Mail\Mailable;
use Illuminate\Queue\InteractsWithQueue;
use Illuminate\Queue\SerializesModels;
use Illuminate\Support\Collection;

function dispatchAll(): void
{
    $receipt = fn (): SendReceipt => new SendReceipt((new User())->forceFill(['id' => 7]), null, new DateTimeImmutable('2026-07-01'), collect([1]));
    dispatch($receipt());
    dispatch($receipt()->changed());
    dispatch(new Bare());
    event('paid', [7]);
}

enum Plan: string
{
    case PastDue = 'past_due';
    case Paid = 'paid';
}

final class SendReceipt implements ShouldQueue
{
    use InteractsWithQueue, Queueable, SerializesModels;

    public static int $retention = 300;

    public int $tries = 3;

    public bool $copyToSales = true;

    public ?int $limit = 10;

    public float $rate = 1;

    public Plan $plan = Plan::PastDue;

    public array $tags = ['a' => [Plan::Paid]];

    public int $neverSet;

    public $untyped;

    protected string $type = "\"#quoted\" \\ é\n";

    private int|string $self = 0;

    public function __construct(public User $user, public ?string $note, private DateTimeInterface $placedAt, protected Collection $lines)
    {
    }

    public function changed(): self
    {
        [$this->copyToSales, $this->limit, $this->plan, $this->tags, $this->self] = [false, null, Plan::Paid, [], 'x'];

        return $this;
    }
}

final class Bare implements ShouldQueue
{
}

final class Thank implements ShouldQueue
{
    private string $greeting = 'no data of the job';

    public function handle(int $order): void
    {
    }
}

final class Welcome extends Mailable implements ShouldQueue
{
}
