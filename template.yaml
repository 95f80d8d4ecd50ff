AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Background jobs from queues, topics and schedules

Parameters:
  Architecture: {Type: String, Default: x86_64, AllowedValues: [x86_64, arm64],
    Description: "The functions' processor"}
  BatchSize: {Type: Number, Default: 10, MinValue: 1, MaxValue: 10000,
    Description: "Messages in one invocation. More than 10 needs a BatchWindow"}
  BatchWindow: {Type: Number, Default: 0, MinValue: 0, MaxValue: 60,
    Description: "Seconds to wait for a batch to fill"}
  Timeout: {Type: Number, Default: 30, AllowedValues: [10, 30, 60, 120, 300, 600, 900],
    Description: "Seconds for one batch"}
  Memory: {Type: Number, Default: 256, MinValue: 128, MaxValue: 10240,
    Description: "MiB for each function"}
  MaximumConcurrency: {Type: Number, Default: 20, MinValue: 2, MaxValue: 1000,
    Description: "Invocations at once, for each queue"}
  ScheduleTimeout: {Type: Number, Default: 300, MinValue: 10, MaxValue: 900,
    Description: "Seconds for the tasks of one minute"}
  Fifo: {Type: String, Default: "false", AllowedValues: ["true", "false"],
    Description: "Whether to add a FIFO queue"}
  Slow: {Type: String, Default: "false", AllowedValues: ["true", "false"],
    Description: "Whether to add a queue and a function for slow or heavy jobs"}
  SlowTimeout: {Type: Number, Default: 900, AllowedValues: [10, 30, 60, 120, 300, 600, 900],
    Description: "Seconds for one slow job"}
  SlowMemory: {Type: Number, Default: 2048, MinValue: 128, MaxValue: 10240,
    Description: "MiB for the slow function"}
  SnsDelivery: {Type: String, Default: queue, AllowedValues: [queue, direct],
    Description: "Whether topics deliver through a queue, or invoke the function"}
  FirstTopicArn: {Type: String, Default: "",
    Description: "An existing topic of this account and region, to subscribe to"}
  SecondTopicArn: {Type: String, Default: "",
    Description: "Another existing topic"}
  StoreUrl: {Type: String, Default: "", NoEcho: true,
    Description: "redis:// or rediss://, in place of the DynamoDB table of leases"}
  RecordsUrl: {Type: String, Default: "", NoEcho: true,
    Description: "redis:// or rediss://, in place of the DynamoDB table of records. It must never evict"}
  SubnetIds: {Type: String, Default: "",
    Description: "Comma-separated, to run in a VPC. They need a route to SQS, S3, the store and the records"}
  SecurityGroupIds: {Type: String, Default: "",
    Description: "Comma-separated; required with SubnetIds"}
  SecretArn: {Type: String, Default: "",
    Description: "A secret that the jobs may read. They find its ARN in JOBS_SECRET_ARN"}
  ExtraPolicyArn: {Type: String, Default: "",
    Description: "An IAM policy for whatever else the jobs call"}
  ForwardUrl: {Type: String, Default: "",
    Description: "The app that runs jobs with no Rust handler"}
  ForwardSecret: {Type: String, Default: "", NoEcho: true,
    Description: "The key that forwarded requests are signed with"}
  ForwardSecretArn: {Type: String, Default: "",
    Description: "A Secrets Manager secret that holds that key, read at deploy time"}
  AppKey: {Type: String, Default: "", NoEcho: true,
    Description: "Laravel's APP_KEY, for encrypted jobs"}
  AppPreviousKeys: {Type: String, Default: "", NoEcho: true,
    Description: "Laravel's APP_PREVIOUS_KEYS"}
  Filing: {Type: String, Default: "true", AllowedValues: ["true", "false"],
    Description: "Whether failed jobs are moved from their queue to records. Turn it off to read that queue yourself"}
  FailedRetentionDays: {Type: Number, Default: 90, AllowedValues: [14, 30, 90, 180, 365],
    Description: "How long a filed job is kept, unless it is retried or forgotten"}
  AlarmTopicArn: {Type: String, Default: "",
    Description: "An SNS topic to tell when jobs have failed or cannot run"}
  MaxQueueAge: {Type: Number, Default: 1200, MinValue: 60,
    Description: "Seconds that a message may be in a queue before an alarm. A delay may use 900 of them"}
  LogRetentionDays: {Type: Number, Default: 30, AllowedValues: [1, 7, 14, 30, 90, 365],
    Description: "How long logs are kept"}

Rules:
  LargeBatchesNeedAWindow:
    RuleCondition: !Equals [!Ref BatchWindow, "0"]
    Assertions:
      - Assert: !Contains [["1", "2", "3", "4", "5", "6", "7", "8", "9", "10"], !Ref BatchSize]
        AssertDescription: A BatchSize over 10 needs a BatchWindow of at least 1
  AVpcNeedsSubnetsAndGroups:
    RuleCondition: !Or [!Equals [!Ref SubnetIds, ""], !Equals [!Ref SecurityGroupIds, ""]]
    Assertions:
      - Assert: !Equals [!Ref SubnetIds, !Ref SecurityGroupIds]
        AssertDescription: Give both SubnetIds and SecurityGroupIds, or neither

Mappings:
  # Visibility is six timeouts, which leaves room for throttled invocations, plus the longest batch window.
  # Receives are as many as SQS allows, or as fit in six days, so that the redrive policy acts before retention does.
  Timeouts:
    "10": {Visibility: 120, Receives: 1000}
    "30": {Visibility: 240, Receives: 1000}
    "60": {Visibility: 420, Receives: 1000}
    "120": {Visibility: 780, Receives: 660}
    "300": {Visibility: 1860, Receives: 275}
    "600": {Visibility: 3660, Receives: 140}
    "900": {Visibility: 5460, Receives: 94}
  # A payload outlasts its job's longest delay, its life and its time in the failed queue, and then its filing.
  FailedRetentions:
    "14": {PayloadDays: 104}
    "30": {PayloadDays: 120}
    "90": {PayloadDays: 180}
    "180": {PayloadDays: 270}
    "365": {PayloadDays: 455}

Conditions:
  HasFifo: !Equals [!Ref Fifo, "true"]
  HasSlow: !Equals [!Ref Slow, "true"]
  Files: !Equals [!Ref Filing, "true"]
  FilesFifo: !And [!Condition Files, !Condition HasFifo]
  HasTable: !Equals [!Ref StoreUrl, ""]
  UsesRecordsTable: !Equals [!Ref RecordsUrl, ""]
  HasFirstTopic: !Not [!Equals [!Ref FirstTopicArn, ""]]
  HasSecondTopic: !Not [!Equals [!Ref SecondTopicArn, ""]]
  HasVpc: !And [!Not [!Equals [!Ref SubnetIds, ""]], !Not [!Equals [!Ref SecurityGroupIds, ""]]]
  HasSecret: !Not [!Equals [!Ref SecretArn, ""]]
  HasExtraPolicy: !Not [!Equals [!Ref ExtraPolicyArn, ""]]
  HasForwardSecretArn: !Not [!Equals [!Ref ForwardSecretArn, ""]]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  # The local emulator needs this value as a number, and a reference gives it text.
  HasUsualConcurrency: !Equals [!Ref MaximumConcurrency, "20"]
  IsDirect: !Equals [!Ref SnsDelivery, direct]
  FirstIsDirect: !And [!Condition IsDirect, !Condition HasFirstTopic]
  SecondIsDirect: !And [!Condition IsDirect, !Condition HasSecondTopic]

Globals:
  Function:
    CodeUri: .
    Handler: bootstrap
    Runtime: provided.al2023
    Architectures: [!Ref Architecture]
    Timeout: !Ref Timeout
    MemorySize: !Ref Memory
    # Retries are copies sent to the same queue, which Lambda would stop after 16. The library bounds loops itself.
    RecursiveLoop: Allow
    LoggingConfig: {LogGroup: !Ref Logs}
    VpcConfig: !If
      - HasVpc
      - {SubnetIds: !Split [",", !Ref SubnetIds], SecurityGroupIds: !Split [",", !Ref SecurityGroupIds]}
      - !Ref AWS::NoValue
    Environment:
      Variables:
        JOBS_QUEUE_URL: !Ref Queue
        JOBS_QUEUE_URL_FIFO: !If [HasFifo, !Ref FifoQueue, ""]
        JOBS_QUEUE_URL_SLOW: !If [HasSlow, !Ref SlowQueue, ""]
        JOBS_QUEUE_URL_TOPIC: !Ref TopicQueue
        JOBS_QUEUE_URL_SCHEDULE: !Ref ScheduleQueue
        JOBS_FAILED_QUEUE_URL: !Ref FailedQueue
        JOBS_STORE_URL: !If [HasTable, !Sub "dynamodb://${Table}", !Ref StoreUrl]
        JOBS_RECORDS_URL: !If [UsesRecordsTable, !Sub "dynamodb://${RecordsTable}", !Ref RecordsUrl]
        JOBS_PAYLOAD_URL: !Sub s3://${PayloadBucket}
        JOBS_SECRET_ARN: !Ref SecretArn
        JOBS_FORWARD_URL: !Ref ForwardUrl
        JOBS_FORWARD_SECRET: !If [HasForwardSecretArn, !Sub "{{resolve:secretsmanager:${ForwardSecretArn}}}", !Ref ForwardSecret]
        APP_KEY: !Ref AppKey
        APP_PREVIOUS_KEYS: !Ref AppPreviousKeys

Resources:
  # The library counts tries and crashes itself. Each redrive policy is only a backstop.
  Queue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 604800
      VisibilityTimeout: !FindInMap [Timeouts, !Ref Timeout, Visibility]
      RedrivePolicy: {deadLetterTargetArn: !GetAtt FailedQueue.Arn, maxReceiveCount: !FindInMap [Timeouts, !Ref Timeout, Receives]}
  FailedQueue:
    Type: AWS::SQS::Queue
    Properties: {SqsManagedSseEnabled: true, MessageRetentionPeriod: 1209600, VisibilityTimeout: 180}
  SqsFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: {Binary: sqs-handler}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-sqs
      Role: !GetAtt JobsRole.Arn
  QueueMapping:
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      EventSourceArn: !GetAtt Queue.Arn
      FunctionName: !Ref SqsFunction
      FunctionResponseTypes: [ReportBatchItemFailures]
      ScalingConfig: {MaximumConcurrency: !If [HasUsualConcurrency, 20, !Ref MaximumConcurrency]}
      BatchSize: !Ref BatchSize
      MaximumBatchingWindowInSeconds: !Ref BatchWindow

  FifoQueue:
    Type: AWS::SQS::Queue
    Condition: HasFifo
    Properties:
      FifoQueue: true
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 604800
      VisibilityTimeout: !FindInMap [Timeouts, !Ref Timeout, Visibility]
      # Here every wait is a receive, and so is every try of the job ahead. This is the most that SQS allows.
      RedrivePolicy: {deadLetterTargetArn: !GetAtt FifoFailedQueue.Arn, maxReceiveCount: 1000}
  FifoFailedQueue:
    Type: AWS::SQS::Queue
    Condition: HasFifo
    Properties: {FifoQueue: true, SqsManagedSseEnabled: true, MessageRetentionPeriod: 1209600, VisibilityTimeout: 180}
  FifoMapping:
    Type: AWS::Lambda::EventSourceMapping
    Condition: HasFifo
    Properties:
      EventSourceArn: !GetAtt FifoQueue.Arn
      FunctionName: !Ref SqsFunction
      FunctionResponseTypes: [ReportBatchItemFailures]
      ScalingConfig: {MaximumConcurrency: !If [HasUsualConcurrency, 20, !Ref MaximumConcurrency]}
      BatchSize: 10

  SlowQueue:
    Type: AWS::SQS::Queue
    Condition: HasSlow
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 604800
      VisibilityTimeout: !FindInMap [Timeouts, !Ref SlowTimeout, Visibility]
      RedrivePolicy: {deadLetterTargetArn: !GetAtt FailedQueue.Arn, maxReceiveCount: !FindInMap [Timeouts, !Ref SlowTimeout, Receives]}
  SlowFunction:
    Type: AWS::Serverless::Function
    Condition: HasSlow
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: {Binary: sqs-handler}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-slow
      Role: !GetAtt JobsRole.Arn
      Timeout: !Ref SlowTimeout
      MemorySize: !Ref SlowMemory
  SlowMapping:
    Type: AWS::Lambda::EventSourceMapping
    Condition: HasSlow
    Properties:
      EventSourceArn: !GetAtt SlowQueue.Arn
      FunctionName: !Ref SlowFunction
      FunctionResponseTypes: [ReportBatchItemFailures]
      ScalingConfig: {MaximumConcurrency: !If [HasUsualConcurrency, 20, !Ref MaximumConcurrency]}
      BatchSize: 1

  Topic:
    Type: AWS::SNS::Topic
    Properties: {TopicName: !Sub "${AWS::StackName}-events", KmsMasterKeyId: alias/aws/sns}
  # Kept under direct delivery too, so that a change of SnsDelivery deletes no waiting message.
  TopicQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 604800
      VisibilityTimeout: !FindInMap [Timeouts, !Ref Timeout, Visibility]
      RedrivePolicy: {deadLetterTargetArn: !GetAtt FailedQueue.Arn, maxReceiveCount: !FindInMap [Timeouts, !Ref Timeout, Receives]}
  SnsFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: {Binary: sns-handler}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-sns
      Role: !GetAtt JobsRole.Arn
      EventInvokeConfig:
        DestinationConfig:
          OnFailure: {Type: SQS, Destination: !GetAtt FailedQueue.Arn}
  TopicMapping:
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      EventSourceArn: !GetAtt TopicQueue.Arn
      FunctionName: !Ref SnsFunction
      FunctionResponseTypes: [ReportBatchItemFailures]
      ScalingConfig: {MaximumConcurrency: !If [HasUsualConcurrency, 20, !Ref MaximumConcurrency]}
      BatchSize: !Ref BatchSize
      MaximumBatchingWindowInSeconds: !Ref BatchWindow
  TopicsMaySend:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref TopicQueue, !Ref FailedQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: sns.amazonaws.com}
            Action: sqs:SendMessage
            Resource: "*"
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - !Ref Topic
                  - !If [HasFirstTopic, !Ref FirstTopicArn, !Ref AWS::NoValue]
                  - !If [HasSecondTopic, !Ref SecondTopicArn, !Ref AWS::NoValue]
  TopicSubscription:
    Type: AWS::SNS::Subscription
    DependsOn: TopicsMaySend
    Properties:
      TopicArn: !Ref Topic
      Protocol: !If [IsDirect, lambda, sqs]
      Endpoint: !If [IsDirect, !GetAtt SnsFunction.Arn, !GetAtt TopicQueue.Arn]
      RedrivePolicy: {deadLetterTargetArn: !GetAtt FailedQueue.Arn}
  TopicMayInvoke:
    Type: AWS::Lambda::Permission
    Condition: IsDirect
    Properties:
      {FunctionName: !Ref SnsFunction, Action: "lambda:InvokeFunction", Principal: sns.amazonaws.com, SourceArn: !Ref Topic}
  FirstTopicSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasFirstTopic
    DependsOn: TopicsMaySend
    Properties:
      TopicArn: !Ref FirstTopicArn
      Protocol: !If [IsDirect, lambda, sqs]
      Endpoint: !If [IsDirect, !GetAtt SnsFunction.Arn, !GetAtt TopicQueue.Arn]
      RedrivePolicy: {deadLetterTargetArn: !GetAtt FailedQueue.Arn}
  FirstTopicMayInvoke:
    Type: AWS::Lambda::Permission
    Condition: FirstIsDirect
    Properties:
      {FunctionName: !Ref SnsFunction, Action: "lambda:InvokeFunction", Principal: sns.amazonaws.com, SourceArn: !Ref FirstTopicArn}
  SecondTopicSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasSecondTopic
    DependsOn: TopicsMaySend
    Properties:
      TopicArn: !Ref SecondTopicArn
      Protocol: !If [IsDirect, lambda, sqs]
      Endpoint: !If [IsDirect, !GetAtt SnsFunction.Arn, !GetAtt TopicQueue.Arn]
      RedrivePolicy: {deadLetterTargetArn: !GetAtt FailedQueue.Arn}
  SecondTopicMayInvoke:
    Type: AWS::Lambda::Permission
    Condition: SecondIsDirect
    Properties:
      {FunctionName: !Ref SnsFunction, Action: "lambda:InvokeFunction", Principal: sns.amazonaws.com, SourceArn: !Ref SecondTopicArn}

  ScheduleFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: {Binary: schedule-handler}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-schedule
      Role: !GetAtt JobsRole.Arn
      Timeout: !Ref ScheduleTimeout
      EventInvokeConfig:
        DestinationConfig:
          OnFailure: {Type: SQS, Destination: !GetAtt FailedQueue.Arn}
      Events:
        Tick:
          Type: ScheduleV2
          Properties:
            ScheduleExpression: cron(* * * * ? *)
            Input: '{"time": "<aws.scheduler.scheduled-time>"}'
            OmitName: true
  # A task's retries come back to the function that first ran it, and so have its timeout.
  ScheduleQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 604800
      # The longest ScheduleTimeout, and a minute.
      VisibilityTimeout: 960
      RedrivePolicy: {deadLetterTargetArn: !GetAtt FailedQueue.Arn, maxReceiveCount: 25}
  ScheduleMapping:
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      EventSourceArn: !GetAtt ScheduleQueue.Arn
      FunctionName: !Ref ScheduleFunction
      FunctionResponseTypes: [ReportBatchItemFailures]
      ScalingConfig: {MaximumConcurrency: !If [HasUsualConcurrency, 20, !Ref MaximumConcurrency]}
      BatchSize: 1

  FilingFunction:
    Type: AWS::Serverless::Function
    Condition: Files
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: {Binary: sqs-handler}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-filing
      Role: !GetAtt JobsRole.Arn
      Timeout: 30
      MemorySize: 256
      Environment:
        Variables:
          # Version 0.1.0 would run failed jobs in a loop. It cannot start with this value.
          JOBS_STORE_URL: filing-only
          JOBS_FAILED_RETENTION: !Sub ${FailedRetentionDays}d
  # Filed jobs share one partition, and this concurrency keeps within what DynamoDB allows for that.
  FilingMapping:
    Type: AWS::Lambda::EventSourceMapping
    Condition: Files
    Properties:
      EventSourceArn: !GetAtt FailedQueue.Arn
      FunctionName: !Ref FilingFunction
      FunctionResponseTypes: [ReportBatchItemFailures]
      ScalingConfig: {MaximumConcurrency: 2}
      BatchSize: 10
  FifoFilingMapping:
    Type: AWS::Lambda::EventSourceMapping
    Condition: FilesFifo
    Properties:
      EventSourceArn: !GetAtt FifoFailedQueue.Arn
      FunctionName: !Ref FilingFunction
      FunctionResponseTypes: [ReportBatchItemFailures]
      ScalingConfig: {MaximumConcurrency: 2}
      BatchSize: 10

  Table:
    Type: AWS::DynamoDB::Table
    Condition: HasTable
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{AttributeName: id, AttributeType: S}]
      KeySchema: [{AttributeName: id, KeyType: HASH}]
      TimeToLiveSpecification: {AttributeName: expires_at, Enabled: true}
  # These two hold jobs, so they outlast a rollback and the stack itself.
  RecordsTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{AttributeName: pk, AttributeType: S}, {AttributeName: sk, AttributeType: S}]
      KeySchema: [{AttributeName: pk, KeyType: HASH}, {AttributeName: sk, KeyType: RANGE}]
      TimeToLiveSpecification: {AttributeName: expires_at, Enabled: true}
  PayloadBucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      BucketEncryption:
        ServerSideEncryptionConfiguration: [{ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}}]
      LifecycleConfiguration:
        Rules: [{Status: Enabled, ExpirationInDays: !FindInMap [FailedRetentions, !Ref FailedRetentionDays, PayloadDays]}]

  JobsRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns:
        - !If [HasVpc, !Sub "arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole", !Ref AWS::NoValue]
        - !If [HasExtraPolicy, !Ref ExtraPolicyArn, !Ref AWS::NoValue]
      Policies:
        - PolicyName: jobs
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # Each * covers only the call's batch form, which the local emulator counts as another action.
              - Effect: Allow
                Action: ["sqs:ReceiveMessage", "sqs:DeleteMessage*", "sqs:SendMessage*", "sqs:ChangeMessageVisibility*", "sqs:GetQueueAttributes"]
                Resource:
                  - !GetAtt Queue.Arn
                  - !If [HasFifo, !GetAtt FifoQueue.Arn, !Ref AWS::NoValue]
                  - !If [HasSlow, !GetAtt SlowQueue.Arn, !Ref AWS::NoValue]
                  - !GetAtt TopicQueue.Arn
                  - !GetAtt ScheduleQueue.Arn
                  - !If [Files, !GetAtt FailedQueue.Arn, !Ref AWS::NoValue]
                  - !If [FilesFifo, !GetAtt FifoFailedQueue.Arn, !Ref AWS::NoValue]
              - {Effect: Allow, Action: "sqs:SendMessage*", Resource: !GetAtt FailedQueue.Arn}
              - {Effect: Allow, Action: ["logs:CreateLogStream", "logs:PutLogEvents"], Resource: !GetAtt Logs.Arn}
              - !If [HasTable, {Effect: Allow, Action: "dynamodb:UpdateItem", Resource: !GetAtt Table.Arn}, !Ref AWS::NoValue]
              - {Effect: Allow, Action: ["dynamodb:Query", "dynamodb:UpdateItem", "dynamodb:DeleteItem"], Resource: !GetAtt RecordsTable.Arn}
              - {Effect: Allow, Action: ["s3:GetObject", "s3:PutObject"], Resource: !Sub "${PayloadBucket.Arn}/*"}
              # Without this, S3 answers for a missing object as it does for a forbidden one.
              - {Effect: Allow, Action: "s3:ListBucket", Resource: !GetAtt PayloadBucket.Arn}
              - !If [HasSecret, {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: !Ref SecretArn}, !Ref AWS::NoValue]
  ProducerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Dispatch jobs, unique ones included, and publish to the topic
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sqs:SendMessage
            Resource:
              - !GetAtt Queue.Arn
              - !If [HasFifo, !GetAtt FifoQueue.Arn, !Ref AWS::NoValue]
              - !If [HasSlow, !GetAtt SlowQueue.Arn, !Ref AWS::NoValue]
          - {Effect: Allow, Action: "sns:Publish", Resource: !Ref Topic}
          - {Effect: Allow, Action: "s3:PutObject", Resource: !Sub "${PayloadBucket.Arn}/*"}
          - !If [HasTable, {Effect: Allow, Action: "dynamodb:UpdateItem", Resource: !GetAtt Table.Arn}, !Ref AWS::NoValue]
          - Effect: Allow
            Action: ["dynamodb:UpdateItem", "dynamodb:Query"]
            Resource: !GetAtt RecordsTable.Arn
            Condition:
              ForAllValues:StringLike: {"dynamodb:LeadingKeys": ["*:tracked:*"]}
          # A unique job is no duplicate of one that has been cancelled.
          - Effect: Allow
            Action: dynamodb:Query
            Resource: !GetAtt RecordsTable.Arn
            Condition:
              ForAllValues:StringLike: {"dynamodb:LeadingKeys": ["*:rules", "*:cancels"]}
  # Apart, because waking a job for a signal takes access to every job that is parked until a time.
  FlowsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Beside the producer policy, send batches and signals, and read their progress
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sqs:SendMessage
            Resource: [!GetAtt TopicQueue.Arn, !GetAtt ScheduleQueue.Arn]
          - Effect: Allow
            Action: ["dynamodb:Query", "dynamodb:UpdateItem", "dynamodb:DeleteItem"]
            Resource: !GetAtt RecordsTable.Arn
            Condition:
              ForAllValues:StringLike: {"dynamodb:LeadingKeys": ["*:batch:*", "*:signals:*", "*:parked:due:*", "*:parked:chunks:*"]}
          - Effect: Allow
            Action: dynamodb:Query
            Resource: !GetAtt RecordsTable.Arn
            Condition:
              ForAllValues:StringLike: {"dynamodb:LeadingKeys": ["*:id:*", "*:steps:*"]}

  Logs:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: !Ref LogRetentionDays}
  FailedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub "Jobs have failed. See them with: jobs failed list --stack ${AWS::StackName}"
      Namespace: !If [Files, lambda-jobs, AWS/SQS]
      MetricName: !If [Files, HasFailedJobs, ApproximateNumberOfMessagesVisible]
      Dimensions:
        - !If [Files, {Name: Function, Value: !Ref ScheduleFunction}, {Name: QueueName, Value: !GetAtt FailedQueue.QueueName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      # A tick that is missed says nothing about failed jobs.
      TreatMissingData: !If [Files, ignore, notBreaching]
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]
  # These two count messages, because a standard queue leaves one out of its age metric after three receives.
  UnfiledAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: Files
    Properties:
      AlarmDescription: !Sub "Failed jobs have been in flight for 5 minutes. Look for errors of ${FilingFunction} in ${Logs}"
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesNotVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt FailedQueue.QueueName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 5
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]
  UnreadAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: Files
    Properties:
      AlarmDescription: !Sub "Failed jobs have waited 5 minutes to be filed. Check the mapping of ${FilingFunction}"
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt FailedQueue.QueueName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 5
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]
  FifoFailedAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasFifo
    Properties:
      AlarmDescription: !Sub "Jobs have failed. See them with: jobs failed list --stack ${AWS::StackName}"
      Namespace: AWS/SQS
      # With filing, this is for those that stay in their queue, and FailedAlarm is for the rest.
      MetricName: !If [Files, ApproximateAgeOfOldestMessage, ApproximateNumberOfMessagesVisible]
      Dimensions: [{Name: QueueName, Value: !GetAtt FifoFailedQueue.QueueName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: !If [Files, 5, 1]
      Threshold: !If [Files, 60, 0]
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]
  CannotStartFilter:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: !Ref Logs
      FilterPattern: "{ $.cannot_start IS TRUE }"
      MetricTransformations:
        - {MetricNamespace: !Sub "lambda-jobs/${AWS::StackName}", MetricName: CannotStart, MetricValue: "1"}
  CannotStartAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub "Jobs cannot start, as when a database is down. Search ${Logs} for cannot_start"
      Namespace: !Sub lambda-jobs/${AWS::StackName}
      MetricName: CannotStart
      Statistic: Sum
      Period: 60
      # A waiting job is tried at least every 5 minutes, so this holds for as long as even one waits.
      EvaluationPeriods: 20
      DatapointsToAlarm: 3
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]
  MissingTickAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The minute tick has stopped, so no scheduled task runs and no parked job is woken. Check the schedule and its function
      Namespace: lambda-jobs
      MetricName: Ticks
      Dimensions: [{Name: Function, Value: !Ref ScheduleFunction}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      Threshold: 1
      ComparisonOperator: LessThanThreshold
      TreatMissingData: breaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]
  QueueAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub "A job has waited too long. See the backlog with: jobs status --stack ${AWS::StackName}"
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt Queue.QueueName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 3
      Threshold: !Ref MaxQueueAge
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]
  TopicQueueAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub "A job has waited too long. See the backlog with: jobs status --stack ${AWS::StackName}"
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt TopicQueue.QueueName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 3
      Threshold: !Ref MaxQueueAge
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]
  ScheduleQueueAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub "A job has waited too long. See the backlog with: jobs status --stack ${AWS::StackName}"
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt ScheduleQueue.QueueName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 3
      Threshold: !Ref MaxQueueAge
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]
  FifoQueueAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasFifo
    Properties:
      AlarmDescription: !Sub "A job has waited too long. See the backlog with: jobs status --stack ${AWS::StackName}"
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt FifoQueue.QueueName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 3
      Threshold: !Ref MaxQueueAge
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]
  # A paused group is looked at every 11 to 15 minutes, so after five days it has used at most 660 of its 1,000 receives.
  FifoPauseAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasFifo
    Properties:
      AlarmDescription: !Sub "FIFO jobs have waited five days, and go to the failed queue before seven. See what is paused with: jobs status --stack ${AWS::StackName}"
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt FifoQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      Threshold: 432000
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]
  SlowQueueAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasSlow
    Properties:
      AlarmDescription: !Sub "A job has waited too long. See the backlog with: jobs status --stack ${AWS::StackName}"
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt SlowQueue.QueueName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 3
      Threshold: !Ref MaxQueueAge
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]
  SqsErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub "A function crashes or cannot start. Look for errors in the log group ${Logs}"
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref SqsFunction}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 20
      DatapointsToAlarm: 2
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]
  SnsErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub "A function crashes or cannot start. Look for errors in the log group ${Logs}"
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref SnsFunction}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 20
      DatapointsToAlarm: 2
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]
  ScheduleErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub "A function crashes or cannot start. Look for errors in the log group ${Logs}"
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref ScheduleFunction}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 20
      DatapointsToAlarm: 2
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]
  SlowErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasSlow
    Properties:
      AlarmDescription: !Sub "A function crashes or cannot start. Look for errors in the log group ${Logs}"
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref SlowFunction}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 20
      DatapointsToAlarm: 2
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]
  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardBody: !Sub
        - |
          {"widgets": [
            {"type": "metric", "width": 24, "properties": {"title": "Outcomes", "region": "${AWS::Region}", "metrics": [
              [{"label": "Completed", "expression": "SUM(SEARCH('${Ours} MetricName=\"Completed\"', 'Sum', 60))"}],
              [{"label": "Retried", "expression": "SUM(SEARCH('${Ours} MetricName=\"Retried\"', 'Sum', 60))"}],
              [{"label": "Failed", "expression": "SUM(SEARCH('${Ours} MetricName=\"Failed\"', 'Sum', 60))"}],
              [{"label": "Expired", "expression": "SUM(SEARCH('${Ours} MetricName=\"Expired\"', 'Sum', 60))"}],
              [{"label": "Cancelled", "expression": "SUM(SEARCH('${Ours} MetricName=\"Cancelled\"', 'Sum', 60))"}],
              [{"label": "Postponed", "expression": "SUM(SEARCH('${Ours} MetricName=\"Postponed\"', 'Sum', 60))"}],
              [{"label": "Released", "expression": "SUM(SEARCH('${Ours} MetricName=\"Released\"', 'Sum', 60))"}]]}},
            {"type": "metric", "width": 12, "properties": {"title": "Duration (ms)", "region": "${AWS::Region}", "metrics": [
              [{"label": "p50", "expression": "SEARCH('${Ours} MetricName=\"Duration\"', 'p50', 60)"}],
              [{"label": "p99", "expression": "SEARCH('${Ours} MetricName=\"Duration\"', 'p99', 60)"}]]}},
            {"type": "metric", "width": 12, "properties": {"title": "Queue wait (ms)", "region": "${AWS::Region}", "metrics": [
              [{"label": "p50", "expression": "SEARCH('${Ours} MetricName=\"QueueWait\"', 'p50', 60)"}],
              [{"label": "p99", "expression": "SEARCH('${Ours} MetricName=\"QueueWait\"', 'p99', 60)"}]]}},
            {"type": "metric", "width": 12, "properties": {"title": "Backlog", "region": "${AWS::Region}", "metrics": [
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${Queue.QueueName}", {"stat": "Maximum"}],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${TopicQueue.QueueName}", {"stat": "Maximum"}]${FifoRow}${SlowRow}]}},
            {"type": "metric", "width": 12, "properties": {"title": "Failed jobs", "region": "${AWS::Region}", "metrics": [
              ["lambda-jobs", "HasFailedJobs", "Function", "${ScheduleFunction}", {"stat": "Maximum", "label": "Some are filed"}],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${FailedQueue.QueueName}", {"stat": "Maximum"}]${FifoFailedRow}]}},
            {"type": "log", "width": 24, "properties": {"title": "By job", "region": "${AWS::Region}", "view": "table", "query":
              "SOURCE '${Logs}' | filter target = 'lambda_jobs::outcome' and outcome in ['completed', 'retried', 'failed'] | fields strcontains(outcome, 'completed') as is_ok, strcontains(outcome, 'failed') as is_dead | stats sum(is_ok) as completed, count(*) - sum(is_ok) - sum(is_dead) as retried, sum(is_dead) as dead_lettered, 1 - avg(is_ok) as failure_rate, pct(duration_ms, 50) as p50_ms, pct(duration_ms, 99) as p99_ms by job | sort failure_rate desc"}}
          ]}
        - Ours: !Sub '{\"lambda-jobs\",Function} Function=(\"${SqsFunction}\" OR \"${SnsFunction}\" OR \"${ScheduleFunction}\" OR \"${AWS::StackName}-slow\" OR \"${Queue.QueueName}-worker\")'
          FifoRow: !If [HasFifo, !Sub ', ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${FifoQueue.QueueName}", {"stat": "Maximum"}]', ""]
          SlowRow: !If [HasSlow, !Sub ', ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${SlowQueue.QueueName}", {"stat": "Maximum"}]', ""]
          FifoFailedRow: !If [HasFifo, !Sub ', ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${FifoFailedQueue.QueueName}", {"stat": "Maximum"}]', ""]

# `jobs --stack` reads every output whose name ends in QueueUrl, and StoreUrl, RecordsUrl, PayloadUrl, LogGroup and Filing.
Outputs:
  QueueUrl: {Value: !Ref Queue}
  FailedQueueUrl: {Value: !Ref FailedQueue}
  TopicQueueUrl: {Value: !Ref TopicQueue}
  ScheduleQueueUrl: {Value: !Ref ScheduleQueue}
  FifoQueueUrl: {Condition: HasFifo, Value: !Ref FifoQueue}
  FifoFailedQueueUrl: {Condition: HasFifo, Value: !Ref FifoFailedQueue}
  SlowQueueUrl: {Condition: HasSlow, Value: !Ref SlowQueue}
  StoreUrl: {Condition: HasTable, Value: !Sub "dynamodb://${Table}"}
  RecordsUrl: {Condition: UsesRecordsTable, Value: !Sub "dynamodb://${RecordsTable}"}
  PayloadUrl: {Value: !Sub "s3://${PayloadBucket}"}
  TopicArn: {Value: !Ref Topic}
  LogGroup: {Value: !Ref Logs}
  Filing: {Value: !Ref Filing}
  ProducerPolicyArn: {Value: !Ref ProducerPolicy, Description: Attach this to whatever dispatches jobs}
  FlowsPolicyArn: {Value: !Ref FlowsPolicy, Description: Attach this too to whatever sends batches or signals}
