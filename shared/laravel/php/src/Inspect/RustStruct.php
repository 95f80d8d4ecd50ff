<?php

declare(strict_types=1);

namespace LambdaJobs\Inspect;

use DateTimeInterface;
use Illuminate\Bus\Batchable;
use Illuminate\Bus\Queueable;
use Illuminate\Contracts\Queue\QueueableEntity;
use Illuminate\Queue\InteractsWithQueue;
use Illuminate\Queue\SerializesModels;
use Illuminate\Support\Str;
use ReflectionClass;
use ReflectionNamedType;
use ReflectionProperty;
use UnitEnum;

/** The Rust type that takes a job class's payloads. */
final class RustStruct
{
    private const ANY = 'serde_json::Value';

    private const SCALARS = ['int' => 'i64', 'float' => 'f64', 'string' => 'String', 'bool' => 'bool'];

    /** Properties that are for the worker, and are no data of the job. */
    private const OPTIONS = ['tries', 'timeout', 'backoff', 'retryUntil', 'maxExceptions', 'failOnTimeout', 'uniqueFor', 'deleteWhenMissingModels'];

    private const KEYWORDS = 'abstract as async await become box break const continue crate do dyn else enum extern false final fn for gen if impl in '
        .'let loop macro match mod move mut override priv pub ref return self static struct super trait true try type typeof unsafe unsized use '
        .'virtual where while yield';

    /** @var list<string> */
    private array $fields = [];

    /** @var array<string, list<string>> The items after the struct, by their names. */
    private array $items = [];

    private function __construct(private ReflectionClass $class)
    {
    }

    /** @return list<string> */
    public static function of(ReflectionClass $class, bool $isListener): array
    {
        $struct = new self($class);
        $lines = $isListener
            ? ['/// What its method is given: the event.', 'pub data: Vec<'.self::ANY.'>,']
            : array_merge(...array_map(fn (ReflectionProperty $property): array => $struct->field($property), $struct->data()));
        $name = $class->getShortName();

        return [
            ...self::declaration($name, $lines),
            '',
            "impl lambda_jobs::Job for $name {",
            "    const NAME: &str = r\"{$class->getName()}\";",
            '}',
            ...array_merge(...array_map(fn (array $item): array => ['', ...$item], array_values($struct->items))),
        ];
    }

    /**
     * @param  list<string>  $lines
     * @return list<string>
     */
    private static function declaration(string $name, array $lines): array
    {
        return ['#[derive(Debug, serde::Serialize, serde::Deserialize)]', "pub struct $name {", ...array_map(fn (string $line): string => "    $line", $lines), '}'];
    }

    /** @return list<ReflectionProperty> */
    private function data(): array
    {
        $traits = array_intersect([Queueable::class, InteractsWithQueue::class, Batchable::class], class_uses_recursive($this->class->getName()));
        $isData = fn (ReflectionProperty $property): bool => ! $property->isStatic() && ! in_array($property->name, self::OPTIONS, true)
            && ! array_filter($traits, fn (string $trait): bool => property_exists($trait, $property->name));

        return array_values(array_filter($this->class->getProperties(), $isData));
    }

    /** @return list<string> */
    private function field(ReflectionProperty $property): array
    {
        $name = ltrim((string) preg_replace('/[^a-z0-9_]/', '_', Str::snake($property->name)), '_0..9') ?: 'field';
        while (in_array($name, [...explode(' ', self::KEYWORDS), ...$this->fields], true)) {
            $name .= '_';
        }
        $this->fields[] = $name;
        $type = $this->type($property);
        // A property that no constructor is sure to set may be left out of a payload.
        $mayBeMissing = ! $property->isPromoted() && ! $property->hasDefaultValue();
        $type = $type !== self::ANY && ($mayBeMissing || $property->getType()?->allowsNull()) ? "Option<$type>" : $type;
        $options = $name === $property->name ? [] : ["rename = \"$property->name\""];
        // Laravel leaves out a property that equals its default.
        if ($property->getDefaultValue() !== null) {
            $options[] = "default = \"default_$name\"";
            $this->items[$name] = ["fn default_$name() -> $type {", '    '.self::value($property->getDefaultValue()), '}'];
        } elseif ($type === self::ANY) {
            $options[] = 'default';
        }

        return [...($options === [] ? [] : ['#[serde('.implode(', ', $options).')]']), "pub $name: $type,"];
    }

    private function type(ReflectionProperty $property): string
    {
        $type = $property->getType();
        $name = $type instanceof ReflectionNamedType ? $type->getName() : 'mixed';
        if (is_a($name, QueueableEntity::class, true) && in_array(SerializesModels::class, class_uses_recursive($this->class->getName()), true)) {
            $model = $this->class->getShortName().'Model';
            $this->items[$model] = self::declaration($model, ['pub class: String,', 'pub id: '.self::ANY.',', 'pub connection: Option<String>,']);

            return $model;
        }

        return self::SCALARS[$name] ?? (is_a($name, DateTimeInterface::class, true) || is_a($name, UnitEnum::class, true) ? 'String' : self::ANY);
    }

    /** The default as the job would get it from a payload. */
    private static function value(mixed $default): string
    {
        $wrapped = [$default];
        array_walk_recursive($wrapped, function (mixed &$item): void {
            $item = $item instanceof UnitEnum ? $item->name : $item;
        });
        $json = (string) json_encode($wrapped[0], JSON_PRESERVE_ZERO_FRACTION | JSON_UNESCAPED_SLASHES | JSON_PARTIAL_OUTPUT_ON_ERROR);
        $fence = str_repeat('#', substr_count($json, '"#') > 0 ? substr_count($json, '#') + 1 : 1);

        return "serde_json::from_str(r$fence\"$json\"$fence).expect(\"the default fits its type\")";
    }
}
